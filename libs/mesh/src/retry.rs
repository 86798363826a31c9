//! Every retry, backoff and circuit breaker, by name.

mod breaker;
mod login;

use std::time::Duration;

use domain::{Code, Error};

pub use self::{breaker::Breaker, login::Login};
use crate::context;

/// A server that says it is unavailable will come back. One that failed will probably fail again.
const RETRIES_AFTER_A_FAULT: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// How many attempts may follow the first.
    pub retries: u32,
    pub first_backoff: Duration,
    pub max_backoff: Duration,
    /// This many failures in a row, within `window`, open the breaker.
    pub failures_to_open: usize,
    pub window: Duration,
}

impl Policy {
    pub const NODE_PROVISIONING: Self = Self::new(3, 5_000, 60_000).opening_after(5, 30);
    pub const QUOTA_CHECK: Self = Self::new(2, 500, 5_000).opening_after(10, 10);
    /// The one retry follows at once. The backoff spaces out logins that keep being refused.
    pub const TOKEN_REFRESH: Self = Self::new(1, 10_000, 10_000).opening_after(3, 60);
    pub const METERING_EXPORT: Self = Self::new(3, 2_000, 30_000).opening_after(5, 60);
    pub const STATE_CHANGE_WEBHOOK: Self = Self::new(5, 2_000, 60_000);
    pub const ALERT_WEBHOOK: Self = Self::new(5, 1_000, 120_000);
    /// One tenant's queries that time out must not open the breaker for the others.
    pub const TENANT_QUERIES: Self = Self::new(0, 1_000, 5_000).opening_after(1_000, 10);
    /// Someone is waiting for onboarding, and the services that it calls do their own backing off.
    pub const ONBOARDING: Self = Self::new(5, 1_000, 5_000);
    /// Most setbacks on a fabric are a device that is a moment behind, so retries start quickly.
    pub const FABRIC_SETBACK: Self = Self::new(5, 100, 15_000);
    /// A bill and a webhook wait on a consumer's return.
    pub const OUTBOX: Self = Self::new(5, 250, 4_000);
    /// Rate limits are looser than configured until Redis is back.
    pub const REDIS: Self = Self::new(5, 250, 4_000);
    /// An SSH server frees a closed channel within moments.
    pub const SSH_CHANNEL: Self = Self::new(5, 2, 250);
    /// A renewal has three tenths of a certificate's life to succeed in.
    pub const CERTIFICATE_RENEWAL: Self = Self::new(5, 1_000, 60_000);
    /// site-manager cannot serve sites before their issuer has answered.
    pub const FIRST_CERTIFICATE: Self = Self::new(5, 1_000, 10_000);
    /// A cluster shows as DEGRADED once its agent has been away for a while.
    pub const CLUSTER_AGENT: Self = Self::new(5, 250, 10_000);
    /// Its failures are mostly a service or an agent that is restarting.
    pub const CLUSTERS: Self = Self::new(5, 500, 10_000);
    /// For any other call that finds its server unavailable.
    pub const UNAVAILABLE: Self = Self::new(5, 1_000, 60_000);

    const fn new(retries: u32, first_millis: u64, max_millis: u64) -> Self {
        Self {
            retries,
            first_backoff: Duration::from_millis(first_millis),
            max_backoff: Duration::from_millis(max_millis),
            failures_to_open: 5,
            window: Duration::from_secs(60),
        }
    }

    const fn opening_after(self, failures_to_open: usize, seconds: u64) -> Self {
        Self { failures_to_open, window: Duration::from_secs(seconds), ..self }
    }

    /// The pause after so many failures. It doubles, and is jittered by up to a fifth so that
    /// callers who failed together do not return together.
    pub fn backoff(&self, failures: u32) -> Duration {
        let doubled = self.first_backoff.saturating_mul(1 << failures.saturating_sub(1).min(30));
        let full = doubled.min(self.max_backoff);
        full - jitter(full)
    }

    /// Retries transient failures, for a caller who is waiting. Rather than return sooner than it
    /// was asked to, or later than its request's deadline, it gives the caller the failure.
    pub async fn retrying<T, E: Failure, F>(&self, mut call: impl FnMut() -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
    {
        let mut failures = 0;
        loop {
            failures += 1;
            match call().await {
                Err(error) if let Some(pause) = self.pause(&error, failures) => {
                    tokio::time::sleep(pause).await;
                }
                settled => return settled,
            }
        }
    }

    /// `None` if no attempt should follow.
    fn pause(&self, error: &impl Failure, failures: u32) -> Option<Duration> {
        let retries = match error.class() {
            Code::Unavailable | Code::RateLimited | Code::InProgress => self.retries,
            Code::Internal => self.retries.min(RETRIES_AFTER_A_FAULT),
            _ => 0,
        };
        let asked = error.asked_pause().unwrap_or_default();
        if failures > retries || asked > self.max_backoff {
            return None;
        }
        let pause = self.backoff(failures).max(asked + jitter(asked));
        context::time_left().is_none_or(|left| pause < left).then_some(pause)
    }
}

/// What a policy needs to know of an error. An open breaker makes its own, from an [`Error`].
pub trait Failure: From<Error> {
    fn class(&self) -> Code;

    /// How long the other side asked to be left alone.
    fn asked_pause(&self) -> Option<Duration>;
}

impl Failure for Error {
    fn class(&self) -> Code {
        self.code
    }

    fn asked_pause(&self) -> Option<Duration> {
        self.retry_after
    }
}

/// Up to a fifth of `span`, at random.
pub(crate) fn jitter(span: Duration) -> Duration {
    span.mul_f64(fastrand::f64() / 5.0)
}
