//! Reads a device for tenants' reports, without letting any number of them keep it busy.

use std::{sync::Arc, time::Duration};

use domain::Result;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until, timeout},
};

/// A report comes with a device missing, rather than not at all.
const PATIENCE: Duration = Duration::from_secs(8);

/// The error is fit for a tenant's eyes.
pub type Shared<T> = Arc<Result<T, String>>;

/// Callers share any reading that began after they asked, and the device then rests as long as it
/// worked.
pub struct Readings<T> {
    device: &'static str,
    latest: Mutex<Option<Latest<T>>>,
}

struct Latest<T> {
    began: Instant,
    ended: Instant,
    reading: Shared<T>,
}

impl<T> Readings<T> {
    pub fn of(device: &'static str) -> Self {
        Self { device, latest: Mutex::default() }
    }

    /// Runs `read` only if there is no reading to share.
    pub async fn take(&self, read: impl Future<Output = Result<T>>) -> Shared<T> {
        let late = |_| Arc::new(Err(format!("{} is slow to answer", self.device)));
        timeout(PATIENCE, self.share(read)).await.unwrap_or_else(late)
    }

    async fn share(&self, read: impl Future<Output = Result<T>>) -> Shared<T> {
        let asked = Instant::now();
        let mut latest = self.latest.lock().await;
        if let Some(Latest { began, ended, reading }) = &*latest {
            if *began > asked {
                return Arc::clone(reading);
            }
            sleep_until(*ended + (*ended - *began).min(PATIENCE / 4)).await;
        }
        let began = Instant::now();
        let reading = Arc::new(read.await.map_err(|error| {
            tracing::warn!(self.device, error = domain::chain(&error), "cannot inspect a device");
            error.detail
        }));
        Arc::clone(&latest.insert(Latest { began, ended: Instant::now(), reading }).reading)
    }
}
