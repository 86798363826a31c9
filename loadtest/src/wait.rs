//! Waiting for a condition.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Polls `condition` until it gives a value or an error. Fails, naming `what`, after `patience`.
pub async fn until<T, F>(
    what: &str,
    patience: Duration,
    mut condition: impl FnMut() -> F,
) -> Result<T>
where
    F: Future<Output = Result<Option<T>>>,
{
    let give_up_at = Instant::now() + patience;
    loop {
        match condition().await? {
            Some(value) => return Ok(value),
            None if Instant::now() > give_up_at => bail!("waited {patience:?} in vain for {what}"),
            None => sleep(POLL_INTERVAL).await,
        }
    }
}
