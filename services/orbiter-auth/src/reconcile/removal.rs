//! Deletes a project.

use std::time::Duration;

use domain::{Owner, Result, Scope};
use mesh::retry::Policy;
use reconcile::{Outcome, Step, Workflow};
use store::{Postgres, postgres::Tx};

use super::Belongings;
use crate::{
    model::{Removal, RemovalPhase},
    store::Store,
};

pub(crate) struct Removals {
    pub(crate) store: Store,
    pub(crate) belongings: Belongings,
}

pub(crate) enum Ending {
    /// An order slipped in after the deletion was accepted, and wins.
    Spared(Owner),
    Deleted(Owner),
}

impl Workflow for Removals {
    type Resource = Removal;
    type Database = Postgres;
    type Effect = Ending;

    const RETRY: Policy = Policy::ONBOARDING;

    async fn step(&self, removal: &mut Removal, step: &mut Step<Ending>) -> Result<Outcome> {
        let scope = Scope::Project(removal.project.clone());
        removal.phase = match removal.phase {
            RemovalPhase::ClosingAccount
                if self.belongings.close(&scope, removal.cascade).await? =>
            {
                RemovalPhase::ReleasingNodes
            }
            RemovalPhase::ClosingAccount => {
                step.stage(Ending::Spared(removal.project.clone()));
                RemovalPhase::Ended
            }
            RemovalPhase::ReleasingNodes => {
                if let Some(obstacle) = self.belongings.release(&scope).await? {
                    return Ok(step.poll(obstacle));
                }
                step.stage(Ending::Deleted(removal.project.clone()));
                RemovalPhase::Ended
            }
            RemovalPhase::Ended => return Ok(Outcome::Done),
        };
        Ok(Outcome::Advance)
    }

    fn deadline(&self, _: &Removal) -> Option<Duration> {
        None
    }

    /// A teardown never gives up.
    fn fail(&self, _: &mut Removal, _: String, _: &mut Step<Ending>) {}

    async fn apply(&self, tx: &mut Tx, ending: &Ending) -> store::Result<()> {
        match ending {
            Ending::Spared(project) => self.store.spare_project(tx, project).await,
            Ending::Deleted(project) => {
                self.store.purge(tx, &project.tenant_id, Some(&project.project_id)).await
            }
        }
    }
}
