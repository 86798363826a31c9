use std::time::Duration;

use domain::{Result, time::Time};
use mesh::retry::Policy;
use store::Database;

use crate::{Claim, Resource, storage::Storage};

/// What to do in each phase of one kind of resource.
pub trait Workflow: Send + Sync + 'static {
    type Resource: Resource;
    type Database: Storage;
    /// A write to other records that must commit together with a step.
    type Effect: Send + Sync + 'static;

    /// How long to pause after errors. The loop retries until the phase's deadline.
    const RETRY: Policy = Policy::UNAVAILABLE;

    /// Does the work of the resource's present phase, and changes it to say what came of that.
    ///
    /// An error discards the changes. A transient one means wait; any other means fail.
    fn step(
        &self,
        resource: &mut Self::Resource,
        step: &mut Step<Self::Effect>,
    ) -> impl Future<Output = Result<Outcome>> + Send;

    /// How long the present phase may wait before it fails. `None` for a phase at rest.
    fn deadline(&self, resource: &Self::Resource) -> Option<Duration>;

    /// Moves a resource whose phase failed or timed out, usually into its teardown.
    ///
    /// Teardown itself never gives up: if the phase stays as it is, the step is tried again.
    fn fail(&self, resource: &mut Self::Resource, reason: String, step: &mut Step<Self::Effect>);

    /// Makes an effect's writes. An error rolls back the whole step, which then runs again:
    /// at once after [`store::Error::Stale`], and otherwise after a pause.
    fn apply(
        &self,
        _tx: &mut <Self::Database as Database>::Tx,
        _effect: &Self::Effect,
    ) -> impl Future<Output = store::Result<()>> + Send {
        async { Err(store::Error::broken("a workflow staged an effect that it cannot apply")) }
    }

    /// The name of every [`substep`](crate::sabotage::substep) that its steps do for other records.
    fn substeps() -> Vec<String> {
        Vec::new()
    }
}

/// How a step ended. Its changes to the resource are committed in every case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Run the next step at once.
    Advance,
    /// Run again after this long, or sooner if the record changes or is nudged.
    Wait {
        reason: String,
        after: Duration,
    },
    Fail(String),
    /// Nothing is left to do until the record changes or is nudged.
    Done,
}

impl Outcome {
    pub fn wait(reason: impl Into<String>, after: Duration) -> Self {
        Self::Wait { reason: reason.into(), after }
    }

    pub fn wait_until(reason: &str, at: Time) -> Self {
        Self::wait(reason, (at - domain::time::now()).to_std().unwrap_or_default())
    }

    /// For a call that itself waits a moment for progress, and so can be repeated almost at once.
    pub fn ask_again(reason: impl Into<String>) -> Self {
        Self::wait(reason, Duration::from_millis(100))
    }
}

/// What a step has besides its resource.
pub struct Step<Effect> {
    pub claim: Claim,
    /// When the present phase began.
    pub since: Time,
    pub(crate) effects: Vec<Effect>,
}

impl<Effect> Step<Effect> {
    pub fn stage(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    /// How long the present phase has lasted.
    pub fn elapsed(&self) -> Duration {
        (domain::time::now() - self.since).to_std().unwrap_or_default()
    }

    /// Waits for something that can only be polled. The pause grows with the time already spent,
    /// so quick work is noticed quickly and slow work is not pestered.
    pub fn poll(&self, reason: impl Into<String>) -> Outcome {
        let after = (self.elapsed() / 4).clamp(Duration::from_millis(50), Duration::from_secs(10));
        Outcome::wait(reason, after)
    }
}
