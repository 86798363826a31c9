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

/// Whether one device shows a record's present task done.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Standing {
    Pending { setback: Option<Setback> },
    Verified,
}

impl Standing {
    pub(super) const FRESH: Self = Self::Pending { setback: None };

    pub(super) fn pending_if(needed: bool) -> Self {
        if needed { Self::FRESH } else { Self::Verified }
    }

    /// Takes what the device's writer found when it read back.
    pub(super) fn note(&mut self, finding: Result<(), String>) {
        *self = match finding {
            Ok(()) => Self::Verified,
            Err(reason) => Self::Pending { setback: Some(Setback::after(self.setback(), reason)) },
        };
    }

    pub fn setback(&self) -> Option<&Setback> {
        match self {
            Self::Pending { setback } => setback.as_ref(),
            Self::Verified => None,
        }
    }
}
