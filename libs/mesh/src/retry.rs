//! Every retry, backoff and circuit breaker, by name.

use std::{collections::VecDeque, time::Duration};

use domain::{Error, Result};
use parking_lot::Mutex;
use tokio::time::Instant;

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
    pub const NODE_PROVISIONING: Self = Self::new(3, 5_000, 60).opening_after(5, 30);
    pub const QUOTA_CHECK: Self = Self::new(2, 500, 5).opening_after(10, 10);
    pub const STATE_CHANGE_WEBHOOK: Self = Self::new(5, 2_000, 60);
    /// Someone is waiting for onboarding, and the services that it calls do their own backing off.
    pub const ONBOARDING: Self = Self::new(5, 1_000, 5);
    /// Most setbacks on a fabric are a device that is a moment behind, so retries start quickly.
    pub const FABRIC_SETBACK: Self = Self::new(5, 100, 15);
    /// A bill and a webhook wait on a consumer's return.
    pub const OUTBOX: Self = Self::new(5, 250, 4);
    /// For any other call that finds its server unavailable.
    pub const UNAVAILABLE: Self = Self::new(5, 1_000, 60);

    const fn new(retries: u32, first_millis: u64, max_seconds: u64) -> Self {
        Self {
            retries,
            first_backoff: Duration::from_millis(first_millis),
            max_backoff: Duration::from_secs(max_seconds),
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
        doubled.min(self.max_backoff).mul_f64(1.0 - fastrand::f64() / 5.0)
    }
}

/// Guards the calls to one dependency. While it is open, calls fail at once as unavailable, but
/// for one probe each [`Policy::first_backoff`].
#[derive(Debug)]
pub struct Breaker {
    name: &'static str,
    policy: Policy,
    state: Mutex<State>,
}

#[derive(Debug)]
enum State {
    Closed { failures: VecDeque<Instant> },
    Open { probe_at: Instant },
}

impl Breaker {
    pub fn new(name: &'static str, policy: Policy) -> Self {
        Self { name, policy, state: Mutex::new(State::Closed { failures: VecDeque::new() }) }
    }

    /// Makes one attempt. This suits the control loop, which does its own retrying.
    pub async fn attempt<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.admit()?;
        let result = call.await;
        // A refusal shows that the dependency is up.
        self.record(result.as_ref().is_err_and(Error::is_transient));
        result
    }

    /// Retries transient failures as the policy allows. This suits a caller who is waiting.
    pub async fn retrying<T, F>(&self, mut call: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut failures = 0;
        loop {
            match self.attempt(call()).await {
                Err(error) if error.is_transient() && failures < self.policy.retries => {
                    failures += 1;
                    tokio::time::sleep(self.policy.backoff(failures)).await;
                }
                settled => return settled,
            }
        }
    }

    fn admit(&self) -> Result<()> {
        if let State::Open { probe_at } = &mut *self.state.lock() {
            if let Some(left) = probe_at.checked_duration_since(Instant::now()) {
                // The first caller back is the probe. The spread lets the others find its result.
                let pause = left + self.policy.first_backoff.mul_f64(fastrand::f64() / 5.0);
                let open = Error::unavailable(format!("{} is not answering", self.name));
                return Err(open.retry_after(pause));
            }
            *probe_at = Instant::now() + self.policy.first_backoff;
        }
        Ok(())
    }

    fn record(&self, failed: bool) {
        let now = Instant::now();
        let mut state = self.state.lock();
        match &mut *state {
            _ if !failed => *state = State::Closed { failures: VecDeque::new() },
            State::Open { .. } => {}
            State::Closed { failures } => {
                failures.retain(|&at| now - at < self.policy.window);
                failures.push_back(now);
                if failures.len() >= self.policy.failures_to_open {
                    tracing::warn!(dependency = self.name, "opened a circuit breaker");
                    *state = State::Open { probe_at: now + self.policy.first_backoff };
                }
            }
        }
        metrics::gauge!("gpuaas_breaker_open", "dependency" => self.name)
            .set(u8::from(matches!(*state, State::Open { .. })));
    }
}
