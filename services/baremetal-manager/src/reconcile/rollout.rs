//! Upgrades agents wave by wave. Past the tolerated failures, the upgraded ones go back.
//!
//! An agent that cannot start a release keeps its old one by itself. This adds the fleet's verdict.

use std::{sync::Arc, time::Duration};

use agent::{Release, task::Task};
use domain::{Result, Service};
use futures::future::{join_all, try_join_all};
use proto::auth::v1::{AuditEntry, AuditKind};
use reconcile::{Outcome, Workflow};
use store::{Mongo, mongo::Tx};

use super::Site;
use crate::{
    agents::Errand,
    model::{AgentId, Presence, Rollout, RolloutPhase, Stop, Upgrade, UpgradeState},
};

/// No wave is larger.
pub const MAX_WAVE: u32 = 1000;

pub struct RolloutFlow(pub Arc<Site>);

type Step = reconcile::Step<Effect>;

pub enum Effect {
    Put(Vec<Upgrade>),
    Audit(Box<AuditEntry>),
}

/// What a wave does, and the states that it leaves its nodes in.
struct Direction {
    task: &'static str,
    during: UpgradeState,
    done: UpgradeState,
    failed: UpgradeState,
}

const FORWARD: Direction = Direction {
    task: "upgrade",
    during: UpgradeState::Upgrading,
    done: UpgradeState::Upgraded,
    failed: UpgradeState::Failed,
};
const BACK: Direction = Direction {
    task: "return",
    during: UpgradeState::Returning,
    done: UpgradeState::Returned,
    failed: UpgradeState::Stranded,
};

/// A node's agent, or why the node has none to upgrade.
type Sighted = Result<(AgentId, Presence), &'static str>;

impl Workflow for RolloutFlow {
    type Resource = Rollout;
    type Database = Mongo;
    type Effect = Effect;

    async fn step(&self, rollout: &mut Rollout, step: &mut Step) -> Result<Outcome> {
        match rollout.phase {
            RolloutPhase::Listing => {
                step.stage(Effect::Put(self.0.store.plan_upgrades(&rollout.id).await?));
                rollout.phase = RolloutPhase::Choosing;
                Ok(Outcome::Advance)
            }
            RolloutPhase::Choosing => self.choose(rollout, step).await,
            RolloutPhase::Upgrading => self.await_wave(rollout, &FORWARD, step).await,
            RolloutPhase::Returning => self.await_wave(rollout, &BACK, step).await,
            RolloutPhase::Ended => Ok(Outcome::Done),
        }
    }

    fn deadline(&self, rollout: &Rollout) -> Option<Duration> {
        let deadlines = &self.0.deadlines;
        rollout.is_open.then_some(deadlines.upgrade + deadlines.other)
    }

    /// A wave judges its own nodes, so only the store can be at fault here.
    fn fail(&self, _: &mut Rollout, _: String, _: &mut Step) {}

    async fn apply(&self, tx: &mut Tx, effect: &Effect) -> store::Result<()> {
        match effect {
            Effect::Put(upgrades) => self.0.store.put_upgrades(tx, upgrades).await,
            Effect::Audit(entry) => store::audit::append(&self.0.store.db, tx, entry).await,
        }
    }
}

impl RolloutFlow {
    async fn choose(&self, rollout: &mut Rollout, step: &mut Step) -> Result<Outcome> {
        let (store, id) = (&self.0.store, &rollout.id);
        if rollout.stop.is_none()
            && store.count_upgrades(id).await?.failed > rollout.tolerated_failures
        {
            rollout.stop = Some(Stop::Failed);
        }
        let candidates = match rollout.stop {
            None => store.first_upgrades(id, UpgradeState::Waiting, MAX_WAVE).await?,
            Some(Stop::Cancelled { roll_back: false }) => Vec::new(),
            Some(_) => store.first_upgrades(id, UpgradeState::Upgraded, rollout.wave_size).await?,
        };
        if candidates.is_empty() {
            (rollout.phase, rollout.is_open) = (RolloutPhase::Ended, false);
            step.stage(audit(
                rollout,
                "EndRollout",
                [("state", rollout.state().as_str_name().replace("ROLLOUT_STATE_", ""))],
            ));
            return Ok(Outcome::Done);
        }
        if rollout.stop.is_some() {
            rollout.phase = RolloutPhase::Returning;
            step.stage(audit(
                rollout,
                "StartReturnWave",
                [("nodes", candidates.len().to_string())],
            ));
            step.stage(Effect::Put(
                candidates.into_iter().map(|it| it.ending(BACK.during, "")).collect(),
            ));
        } else {
            self.start_wave(rollout, candidates, step).await?;
        }
        Ok(Outcome::Advance)
    }

    /// Settles the candidates that need no upgrade, until the wave is full.
    async fn start_wave(
        &self,
        rollout: &mut Rollout,
        candidates: Vec<Upgrade>,
        step: &mut Step,
    ) -> Result<()> {
        let (agents, mut decided, mut size) = (self.look_at(&candidates).await?, Vec::new(), 0);
        for (upgrade, sighted) in candidates.into_iter().zip(agents) {
            decided.push(
                match sighted.map(|(_, presence)| (presence.connected, running(&presence))) {
                    _ if rollout.skipped_tenants.contains(&upgrade.tenant_id) => {
                        upgrade.ending(UpgradeState::Skipped, "its tenant is left out")
                    }
                    Err(reason) => upgrade.ending(UpgradeState::Skipped, reason),
                    Ok((_, release)) if release.sha256 == rollout.release.sha256 => {
                        upgrade.ending(UpgradeState::Current, "")
                    }
                    Ok((false, _)) => {
                        upgrade.ending(UpgradeState::Skipped, "its agent is not connected")
                    }
                    Ok((true, release)) => {
                        size += 1;
                        Upgrade {
                            state: FORWARD.during,
                            wave: rollout.waves + 1,
                            previous: Some(release),
                            ..upgrade
                        }
                    }
                },
            );
            if size == rollout.next_wave_size() {
                break;
            }
        }
        step.stage(Effect::Put(decided));
        if size > 0 {
            (rollout.phase, rollout.waves) = (RolloutPhase::Upgrading, rollout.waves + 1);
            let details = [("wave", rollout.waves.to_string()), ("nodes", size.to_string())];
            step.stage(audit(rollout, "StartUpgradeWave", details));
        }
        Ok(())
    }

    async fn await_wave(
        &self,
        rollout: &mut Rollout,
        direction: &Direction,
        step: &mut Step,
    ) -> Result<Outcome> {
        let wave = self.0.store.first_upgrades(&rollout.id, direction.during, MAX_WAVE).await?;
        let (agents, size) = (self.look_at(&wave).await?, wave.len());
        let is_late = step.elapsed() >= self.0.deadlines.upgrade;
        let task_id = format!("{}-{}", direction.task, rollout.id);
        let (mut settled, mut offers) = (Vec::new(), Vec::new());
        for (upgrade, sighted) in wave.into_iter().zip(agents) {
            let earlier = upgrade.previous.clone().filter(|_| direction.during == BACK.during);
            let Release { version, sha256 } = earlier.unwrap_or_else(|| rollout.release.clone());
            settled.push(match sighted {
                Err(reason) => upgrade.ending(UpgradeState::Skipped, reason),
                Ok((_, it)) if it.connected && running(&it).sha256 == sha256 => {
                    upgrade.ending(direction.done, "")
                }
                Ok((_, Presence { failed_offer: Some(failed), .. }))
                    if failed.task_id == task_id =>
                {
                    upgrade.ending(direction.failed, failed.error)
                }
                Ok(_) if is_late => {
                    upgrade.ending(direction.failed, "its agent did not come back in time")
                }
                Ok((agent, _)) => {
                    let errand = Errand::Offer {
                        id: task_id.clone(),
                        task: Task::Upgrade { version, sha256 },
                    };
                    // An agent that is between two streams gets it at the next look.
                    offers.push(async move { drop(self.0.switchboard.run(&agent, errand).await) });
                    continue;
                }
            });
        }
        let open = size - settled.len();
        step.stage(Effect::Put(settled));
        if open > 0 {
            join_all(offers).await;
            return Ok(step.poll("the wave's agents to come back"));
        }
        rollout.phase = RolloutPhase::Choosing;
        Ok(Outcome::Advance)
    }

    async fn look_at(&self, upgrades: &[Upgrade]) -> Result<Vec<Sighted>> {
        let store = &self.0.store;
        let ids: Vec<_> = upgrades.iter().map(|upgrade| upgrade.node_id.as_str()).collect();
        let nodes = try_join_all(upgrades.iter().map(|it| store.nodes.get_unhurried(&it.node_id)));
        let (nodes, mut presences) = tokio::try_join!(nodes, store.presences_of(&ids))?;
        let sighted = nodes.into_iter().map(|node| {
            let agent = node.and_then(|node| node.resource.usable_agent().ok());
            let agent = agent.ok_or("the node is released, switched off or restarting")?;
            let presence =
                presences.remove(&agent.node_id).filter(|presence| presence.key == agent.key);
            Ok((agent, presence.ok_or("its agent is not connected")?))
        });
        Ok(sighted.collect())
    }
}

fn running(presence: &Presence) -> Release {
    let status = presence.status();
    let [version, sha256] =
        [status.agent_version, status.agent_sha256].map(|it| agent::one_line(&it, 64));
    Release { version, sha256 }
}

fn audit<const N: usize>(rollout: &Rollout, action: &str, details: [(&str, String); N]) -> Effect {
    let mut entry = mesh::audit::entry(Service::BaremetalManager, AuditKind::Change, action);
    entry.target.insert("rollout_id".into(), rollout.id.to_string());
    entry.details.insert("version".into(), rollout.release.version.clone());
    entry.details.extend(details.map(|(name, value)| (name.to_owned(), value)));
    Effect::Audit(entry.into())
}
