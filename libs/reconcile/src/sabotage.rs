//! Lets a test have its way with every step of every workflow.
//!
//! The *saboteur* is the test. It is asked before each step and again before its commit, and so
//! decides what fails, what runs twice, and when the process dies. Only a build with the feature
//! `sabotage` has the setting that names one. In any other, all of this folds away to nothing.

mod hearing;
mod substep;

use std::{collections::HashSet, net::SocketAddr, sync::OnceLock, time::Duration};

use domain::Result;
use mesh::retry::Policy;
use parking_lot::Mutex;
use store::Database;

use self::hearing::Hearing;
pub use self::{
    hearing::{Report, Verdict, Yield},
    substep::{substep, substeps},
};
use crate::{Outcome, Resource, Step, Workflow};

/// The deadline of any phase of a record that is [hurried](Verdict::Hurry).
const HURRIED_DEADLINE: Duration = Duration::from_secs(3);
/// So that work resumes soon after a long sabotage.
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);

static SABOTEUR: OnceLock<SocketAddr> = OnceLock::new();

fn saboteur() -> Option<SocketAddr> {
    SABOTEUR.get().copied().filter(|_| cfg!(feature = "sabotage"))
}

/// Puts the whole process under the saboteur at `address`.
#[cfg(feature = "sabotage")]
pub(crate) fn admit(address: SocketAddr) -> anyhow::Result<()> {
    anyhow::ensure!(
        address.ip().is_loopback(),
        "bad setting `reconcile.saboteur`: must be on loopback"
    );
    SABOTEUR.get_or_init(|| address);
    Ok(())
}

/// A saboteur must see even the steps that the loop would spare itself.
pub(crate) fn due_in(usual: Option<Duration>) -> Option<Duration> {
    saboteur().map_or(usual, |_| Some(Duration::ZERO))
}

pub(crate) fn backoff(usual: Duration) -> Duration {
    saboteur().map_or(usual, |_| usual.min(LONGEST_BACKOFF))
}

/// A workflow that does as the saboteur says, if there is one.
pub(crate) struct Sabotaged<W> {
    workflow: W,
    hurried: Mutex<HashSet<String>>,
}

impl<W: Workflow> Sabotaged<W> {
    pub(crate) async fn new(workflow: W) -> Self {
        let phases = W::Resource::PHASES.iter().map(|phase| Self::name(phase));
        let steps = phases.chain(W::substeps()).collect();
        Hearing::tell(&Report::Workflow { service: W::Resource::SERVICE.to_string(), steps }).await;
        Self { workflow, hurried: Mutex::default() }
    }

    fn name(phase: &str) -> String {
        format!("{}/{}/{phase}", W::Resource::SERVICE, W::Resource::KIND)
    }

    async fn hear(
        &self,
        resource: &mut W::Resource,
        step: &mut Step<W::Effect>,
    ) -> Result<Outcome> {
        let (before, id) = (resource.clone(), resource.id().as_ref().to_owned());
        let (mut hearing, verdict) = Hearing::open(Self::name(before.phase()), &before).await;
        if verdict == Verdict::Hurry {
            self.hurried.lock().insert(id);
        } else {
            self.hurried.lock().remove(&id);
        }
        verdict.allow()?;
        loop {
            let outcome = self.workflow.step(resource, step).await;
            let yielded = match &outcome {
                Ok(_) if resource.phase() != before.phase() => Yield::Moved,
                Ok(Outcome::Done) if step.effects.is_empty() => Yield::Idle,
                _ => Yield::Stayed,
            };
            match (hearing.acted(yielded).await.allow()?, outcome) {
                (Verdict::Repeat, _) => (*resource, step.effects) = (before.clone(), Vec::new()),
                // A phase at rest has its step too, which a stray wake-up may run at any time.
                (_, Ok(Outcome::Done)) if yielded == Yield::Moved => return Ok(Outcome::Advance),
                (_, outcome) => return outcome,
            }
        }
    }
}

impl<W: Workflow> Workflow for Sabotaged<W> {
    type Resource = W::Resource;
    type Database = W::Database;
    type Effect = W::Effect;

    const RETRY: Policy = W::RETRY;

    async fn step(
        &self,
        resource: &mut Self::Resource,
        step: &mut Step<Self::Effect>,
    ) -> Result<Outcome> {
        match saboteur() {
            Some(_) => Box::pin(self.hear(resource, step)).await,
            None => self.workflow.step(resource, step).await,
        }
    }

    fn deadline(&self, resource: &Self::Resource) -> Option<Duration> {
        let usual = self.workflow.deadline(resource)?;
        let is_hurried =
            saboteur().is_some() && self.hurried.lock().contains(resource.id().as_ref());
        Some(if is_hurried { usual.min(HURRIED_DEADLINE) } else { usual })
    }

    fn fail(&self, resource: &mut Self::Resource, reason: String, step: &mut Step<Self::Effect>) {
        self.workflow.fail(resource, reason, step);
    }

    fn apply(
        &self,
        tx: &mut <Self::Database as Database>::Tx,
        effect: &Self::Effect,
    ) -> impl Future<Output = store::Result<()>> + Send {
        self.workflow.apply(tx, effect)
    }
}
