//! A cluster from request to end. The way up is in [`super::build`], and the way down in
//! [`super::teardown`].

use std::{sync::Arc, time::Duration};

use domain::{ClusterId, Result, time};
use mesh::retry::Policy;
use reconcile::{Outcome, Record, Workflow};
use store::{Mongo, mongo::Tx};

use super::Site;
use crate::{
    config::Deadlines,
    drivers::Crew,
    model::{Addon, Chore, Cluster, Ending, Make, Observation, Phase},
};

pub struct ClusterFlow(pub Arc<Site>);

pub(super) type Step = reconcile::Step<Effect>;

pub enum Effect {
    Start(Chore),
    ClearAway { id: ClusterId, is_hidden: bool },
}

/// What one step knows besides the record.
pub(super) struct Round<'a> {
    pub site: &'a Site,
    pub deadlines: Deadlines,
    pub seen: &'a Observation,
    pub crew: Crew<'a>,
}

impl Workflow for ClusterFlow {
    type Resource = Cluster;
    type Database = Mongo;
    type Effect = Effect;

    const RETRY: Policy = Policy::CLUSTERS;

    async fn step(&self, cluster: &mut Cluster, step: &mut Step) -> Result<Outcome> {
        let site = &*self.0;
        if cluster.proposal.is_some() {
            return settle(site, cluster).await;
        }
        let seen = &site.store.observation(&cluster.id).await?;
        let crew = Crew::new(&site.peers, &step.claim, cluster, seen);
        let round = Round { site, deadlines: site.config.deadlines, seen, crew };
        let outcome = match cluster.phase {
            Phase::Admitting => Ok(Outcome::Fail("it was not admitted".into())),
            Phase::AwaitingAgent => Ok(round.await_agent(cluster, step)),
            Phase::AwaitingNodes => round.await_founder(cluster).await,
            Phase::Initializing => round.initialize(cluster).await,
            Phase::Networking => round.connect(cluster, step).await,
            Phase::Joining => round.gather(cluster, step).await,
            Phase::Equipping => round.equip(cluster, step).await,
            Phase::Verifying => round.verify(cluster, step).await,
            Phase::Running => round.watch(cluster, step).await,
            Phase::Changing => round.change(cluster, step).await,
            Phase::Upgrading => round.roll(cluster, step).await,
            Phase::Draining => Ok(round.empty(cluster, step).await),
            Phase::Accounting => round.account(cluster, step).await,
            Phase::Resetting => Ok(round.reset_all(cluster).await),
            Phase::Deregistering => Ok(round.deregister(cluster)),
            Phase::Releasing => round.release_all(cluster, step).await,
            Phase::Ended => Ok(Outcome::Done),
        }?;
        if cluster.live {
            cluster.census = seen.census(cluster);
        }
        Ok(outcome)
    }

    fn deadline(&self, cluster: &Cluster) -> Option<Duration> {
        let Deadlines { nodes, step, teardown, adoption, .. } = self.0.config.deadlines;
        match cluster.phase {
            Phase::AwaitingAgent => Some(adoption),
            Phase::AwaitingNodes => Some(nodes),
            Phase::Admitting | Phase::Initializing | Phase::Networking | Phase::Equipping => {
                Some(step)
            }
            // Each member has deadlines of its own, which come first.
            Phase::Joining => Some(nodes + 16 * step),
            Phase::Verifying => Some(2 * step),
            Phase::Draining => Some(cluster.drain_time + teardown),
            Phase::Accounting | Phase::Resetting | Phase::Deregistering | Phase::Releasing => {
                Some(teardown)
            }
            Phase::Running | Phase::Changing | Phase::Upgrading | Phase::Ended => None,
        }
    }

    fn fail(&self, cluster: &mut Cluster, reason: String, _: &mut Step) {
        use Phase::*;
        match cluster.phase {
            // Its handler, or the next step, has yet to learn what became of the order.
            _ if cluster.proposal.is_some() => {}
            Admitting | AwaitingAgent | AwaitingNodes | Initializing | Networking | Joining
            | Equipping | Verifying => cluster.end(Ending::Failed(reason), Duration::ZERO),
            // These are courtesies, since every machine is erased.
            Draining => cluster.phase = Accounting,
            Accounting => cluster.phase = Resetting,
            Resetting => cluster.phase = Deregistering,
            Running | Changing | Upgrading | Deregistering | Releasing | Ended => {}
        }
    }

    async fn apply(&self, tx: &mut Tx, effect: &Effect) -> store::Result<()> {
        let store = &self.0.store;
        match effect {
            Effect::Start(chore) => {
                store.chores.insert_all(tx, &[Record::new(chore.clone())]).await
            }
            Effect::ClearAway { id, is_hidden } => store.clear_away(tx, id, *is_hidden).await,
        }
    }
}

/// Decides a proposal whose handler has not, by what became of its order.
async fn settle(site: &Site, cluster: &mut Cluster) -> Result<Outcome> {
    let Some(proposal) = &cluster.proposal else { return Ok(Outcome::Advance) };
    if cluster.live && time::now() < proposal.until {
        return Ok(Outcome::wait_until("its order to be admitted", proposal.until));
    }
    if !cluster.recruits().is_empty() && site.peers.settle(&cluster.owner, proposal).await? {
        cluster.accept();
    } else {
        cluster.reject();
    }
    Ok(Outcome::Advance)
}

impl Round<'_> {
    /// A report wakes this step.
    fn await_agent(&self, cluster: &mut Cluster, step: &mut Step) -> Outcome {
        if !self.seen.heard {
            return Outcome::wait("its agent's manifest to be applied", self.deadlines.adoption);
        }
        self.open(cluster, step)
    }

    /// A report, a fault or the end of a lease wakes this step.
    async fn watch(&self, cluster: &mut Cluster, step: &Step) -> Result<Outcome> {
        if let Make::Adopted { awaited_nodes, .. } = &mut cluster.make {
            if self.seen.nodes.values().filter(|node| node.ready).count() >= *awaited_nodes as usize
            {
                *awaited_nodes = 0;
            }
            return Ok(Outcome::Done);
        }
        let moving = self.move_members(cluster, step).await?;
        Ok(match self.heal(cluster).await? {
            Some(Outcome::Advance) => Outcome::Advance,
            waiting => moving.or(waiting).unwrap_or(Outcome::Done),
        })
    }

    async fn change(&self, cluster: &mut Cluster, step: &Step) -> Result<Outcome> {
        let moving = self.move_members(cluster, step).await?;
        if self.heal(cluster).await? == Some(Outcome::Advance) {
            return Ok(Outcome::Advance);
        }
        let mut installing = self.install_next(cluster, step).await;
        let is_late = |it: &&mut Addon| {
            !it.installed
                && it.tried_since.is_some_and(|since| since + self.deadlines.step <= time::now())
        };
        if let (Some(Outcome::Wait { reason, .. }), None) = (&installing, &moving)
            && let Some(addon) = cluster.addons.iter_mut().find(is_late)
        {
            // The next change tries again.
            (addon.tried_since, cluster.operation_error, installing) =
                (None, Some(reason.clone()), None);
        }
        Ok(installing.or(moving).unwrap_or_else(|| enter(cluster, Phase::Running)))
    }
}

pub(super) fn enter(cluster: &mut Cluster, phase: Phase) -> Outcome {
    cluster.phase = phase;
    Outcome::Advance
}
