//! Spares a dependency that is down, and its callers the wait.

use std::{collections::VecDeque, time::Duration};

use domain::{Code, Error, Result};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Failure, Policy, jitter};

/// Guards the calls to one dependency. While it is open, calls fail at once as unavailable and say
/// when to return, but for one probe each [`Policy::first_backoff`].
#[derive(Debug)]
pub struct Breaker {
    name: &'static str,
    policy: Policy,
    state: Mutex<State>,
}

#[derive(Debug)]
enum State {
    Closed {
        failures: VecDeque<Instant>,
    },
    Open {
        probe_at: Instant,
    },
    /// At the dependency's own wish, which the calls that were already under way cannot undo.
    Held {
        until: Instant,
    },
}

impl State {
    const CLOSED: Self = Self::Closed { failures: VecDeque::new() };
}

/// Of two calls joined by `try_join!`, the refused one cancels the probe, and would every time. So
/// a cancelled probe lets all calls through, until a single failure opens the breaker again.
struct Probe<'a>(Option<&'a Breaker>);

impl Drop for Probe<'_> {
    fn drop(&mut self) {
        let Some(Breaker { policy, state, .. }) = self.0 else { return };
        let mut state = state.lock();
        if let State::Open { .. } = *state {
            let failures = vec![Instant::now(); policy.failures_to_open.saturating_sub(1)];
            *state = State::Closed { failures: failures.into() };
        }
    }
}

impl Breaker {
    pub fn new(name: &'static str, policy: Policy) -> Self {
        Self { name, policy, state: Mutex::new(State::CLOSED) }
    }

    /// Makes one attempt. This suits the control loop, which does its own retrying.
    pub async fn attempt<T, E: Failure>(
        &self,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let result = self.pass(call).await?;
        // A refusal shows that the dependency is up.
        let is_outage = |error: &E| matches!(error.class(), Code::Unavailable | Code::Internal);
        self.record(result.as_ref().is_err_and(is_outage));
        result
    }

    /// Makes as many attempts as [`Policy::retrying`] allows.
    pub async fn retrying<T, E: Failure, F>(&self, mut call: impl FnMut() -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
    {
        self.policy.retrying(|| self.attempt(call())).await
    }

    /// Lets no call through for this long.
    pub(crate) fn hold(&self, pause: Duration) {
        let asked = Instant::now() + pause;
        let mut state = self.state.lock();
        if !matches!(*state, State::Held { until } if until > asked) {
            *state = State::Held { until: asked };
        }
    }

    /// Runs the call if it is admitted. The caller records its outcome.
    pub(crate) async fn pass<T>(&self, call: impl Future<Output = T>) -> Result<T> {
        let mut probe = Probe(self.admit()?.then_some(self));
        let outcome = call.await;
        probe.0 = None;
        Ok(outcome)
    }

    /// Says whether the call is a probe.
    pub(crate) fn admit(&self) -> Result<bool> {
        let now = Instant::now();
        let mut state = self.state.lock();
        match *state {
            State::Closed { .. } => {}
            State::Open { probe_at } if now < probe_at => {
                return Err(self.wait("not answering", probe_at - now));
            }
            State::Held { until } if now < until => return Err(self.wait("busy", until - now)),
            State::Open { .. } => {
                *state = self.open(now);
                return Ok(true);
            }
            State::Held { .. } => *state = State::CLOSED,
        }
        Ok(false)
    }

    pub(crate) fn record(&self, failed: bool) {
        let now = Instant::now();
        let mut state = self.state.lock();
        match &mut *state {
            State::Held { .. } => {}
            _ if !failed => *state = State::CLOSED,
            State::Open { .. } => {}
            State::Closed { failures } => {
                failures.retain(|&at| now - at < self.policy.window);
                failures.push_back(now);
                if failures.len() >= self.policy.failures_to_open {
                    tracing::warn!(dependency = self.name, "opened a circuit breaker");
                    *state = self.open(now);
                }
            }
        }
        metrics::gauge!("gpuaas_breaker_open", "dependency" => self.name)
            .set(u8::from(!matches!(*state, State::Closed { .. })));
    }

    fn open(&self, now: Instant) -> State {
        State::Open { probe_at: now + self.policy.first_backoff }
    }

    /// The first caller back is the probe. The spread lets the others find its result.
    fn wait(&self, trouble: &str, left: Duration) -> Error {
        Error::unavailable(format!("{} is {trouble}", self.name))
            .retry_after(left + jitter(self.policy.first_backoff))
    }
}
