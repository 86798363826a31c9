//! Waiting for a condition.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep};

/// Polls `condition` until it gives a value or an error. Fails, naming `what`, after `patience`.
pub async fn until<T, F>(
    what: &str,
    patience: Duration,
    mut condition: impl FnMut() -> F,
) -> Result<T>
where
    F: Future<Output = Result<Option<T>>>,
{
    let began = Instant::now();
    loop {
        match condition().await? {
            Some(value) => return Ok(value),
            None if began.elapsed() > patience => bail!("waited {patience:?} in vain for {what}"),
            None => sleep(poll_interval(began.elapsed())).await,
        }
    }
}

/// Grows with the wait, since minutes of quick polling would cost more than the awaited work.
fn poll_interval(waited: Duration) -> Duration {
    (waited / 64).clamp(Duration::from_millis(50), Duration::from_secs(1))
}
