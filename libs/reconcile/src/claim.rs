use std::time::Duration;

use domain::{Error, Result};
use tokio::{sync::watch, time::Instant};

/// A worker's expiring right to act on one record.
///
/// It fences our commits, but not a device. So a driver makes each write through [`Claim::fence`].
/// One window remains: a request sent in time can reach the device after the claim has run out.
#[derive(Clone, Debug)]
pub struct Claim(watch::Sender<Instant>);

impl Claim {
    /// A claim that runs out after `duration`, unless the loop extends it.
    pub fn lasting(duration: Duration) -> Self {
        Self::until(Instant::now() + duration)
    }

    pub(crate) fn until(end: Instant) -> Self {
        Self(watch::Sender::new(end))
    }

    pub(crate) fn extend(&self, end: Instant) {
        self.0.send_replace(end);
    }

    /// Starts `write` only while the claim holds, and abandons it if the claim runs out.
    pub async fn fence<T>(&self, write: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.expired() => Err(Error::unavailable("the worker's claim ran out")),
            result = write => result,
        }
    }

    async fn expired(&self) {
        loop {
            let end = *self.0.borrow();
            if end <= Instant::now() {
                return;
            }
            tokio::time::sleep_until(end).await;
        }
    }
}
