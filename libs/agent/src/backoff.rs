//! Pauses between attempts.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(10);

pub struct Backoff {
    ceiling: Duration,
}

impl Backoff {
    pub fn new() -> Self {
        Self { ceiling: FIRST }
    }

    /// Sleeps for a random part of a doubling ceiling, so that the agents of a restarted server do
    /// not all return at once.
    pub async fn pause(&mut self) {
        tokio::time::sleep(self.ceiling.mul_f64(0.25 + 0.75 * fastrand::f64())).await;
        self.ceiling = LONGEST.min(self.ceiling * 2);
    }
}
