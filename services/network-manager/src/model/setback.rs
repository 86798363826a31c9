use domain::time::{self, Time};
use mesh::retry::Policy;
use serde::{Deserialize, Serialize};

/// Why a writer could not finish with one record. It backs off alone, and the others go on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setback {
    pub reason: String,
    pub retry_at: Time,
    attempts: u32,
}

impl Setback {
    pub fn after(previous: Option<&Self>, reason: String) -> Self {
        let attempts = previous.map_or(1, |previous| previous.attempts.saturating_add(1));
        Self { reason, retry_at: time::now() + Policy::FABRIC_SETBACK.backoff(attempts), attempts }
    }
}
