use std::sync::atomic::{AtomicU64, Ordering};

use store::Result;
use tokio::sync::Mutex;

/// Lets many callers share one nudge, so that a large order does not queue up on one document.
#[derive(Default)]
pub struct Bell {
    asked: AtomicU64,
    answered: Mutex<u64>,
}

impl Bell {
    /// Returns once a nudge that began after this call has been stored.
    pub async fn ring(&self, nudge: impl Future<Output = Result<()>>) -> Result<()> {
        let ticket = self.asked.fetch_add(1, Ordering::SeqCst) + 1;
        let mut answered = self.answered.lock().await;
        if *answered < ticket {
            let covered = self.asked.load(Ordering::SeqCst);
            nudge.await?;
            *answered = covered;
        }
        Ok(())
    }
}
