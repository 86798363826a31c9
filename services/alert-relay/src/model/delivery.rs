use std::time::Duration;

use domain::{DeliveryId, EventId, time::Time};
use mesh::{context::Origin, retry::Policy};
use sqlx::FromRow;

/// The longest that an endpoint's `Retry-After` can hold up a lane.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// An event, ready to be sent.
#[derive(Debug, FromRow)]
pub struct Letter {
    pub event_id: EventId,
    pub r#type: String,
    /// A CloudEvent.
    pub body: Vec<u8>,
    /// The request that caused the event.
    #[sqlx(json)]
    pub origin: Origin,
}

/// The oldest letter of a lane.
#[derive(Debug, FromRow)]
pub struct Delivery {
    pub delivery_id: DeliveryId,
    pub lane: String,
    /// In a row, since the lane was last replayed.
    #[sqlx(try_from = "i32")]
    pub failures: u32,
    /// Then the attempt is a probe, to see whether the endpoint is back.
    pub dead: bool,
    #[sqlx(flatten)]
    pub letter: Letter,
}

/// Why an attempt failed. It never quotes a reply's body, which could echo a token.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub reason: String,
    pub retry_after: Option<Duration>,
    /// The endpoint is no more, so a retry is pointless.
    pub gone: bool,
}

#[derive(Debug)]
pub struct Attempt {
    pub delivery: Delivery,
    pub refusal: Option<Refusal>,
}

/// A lane's state after an attempt.
pub struct Sequel {
    pub failures: u32,
    /// Stored, so that a wake-up cannot cut the pause short.
    pub retry_at: Time,
    pub dead: bool,
}

impl Refusal {
    pub fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), retry_after: None, gone: false }
    }
}

impl Attempt {
    pub fn sequel(&self, policy: &Policy, now: Time) -> Sequel {
        let Some(refusal) = &self.refusal else {
            return Sequel { failures: 0, retry_at: now, dead: false };
        };
        let failures = self.delivery.failures + 1;
        let asked = refusal.retry_after.unwrap_or_default().min(MAX_RETRY_AFTER);
        Sequel {
            failures,
            retry_at: now + policy.backoff(failures).max(asked),
            dead: self.delivery.dead || refusal.gone || failures > policy.retries,
        }
    }
}
