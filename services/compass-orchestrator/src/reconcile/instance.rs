//! Tells a node's agent what is wished of an instance, and watches what comes of it.

use std::{sync::Arc, time::Duration};

use agent::apps::{AppTask, Condition, Order, Status, Storage, Wish, Workload};
use domain::{Code, Error, InstanceId, Result, Scope, time};
use futures::{StreamExt, TryStreamExt, stream};
use proto::storage::v1::Access;
use reconcile::{Claim, Outcome, Step, Workflow};
use store::{Database, Mongo, mongo::Tx};

use super::Site;
use crate::{
    drivers::Heard,
    model::apps::{Bindings, Host, Instance, Operation, Phase, SecretKind},
};

const KEYS_AT_ONCE: usize = 32;
const LONGEST_FAULT: usize = 700;

pub struct InstanceFlow(pub Arc<Site>);

/// Ends an instance's open operations.
pub struct Cancel(InstanceId);

/// How the containers stand.
enum Sight {
    /// Of the instance's present generation.
    Seen(Condition),
    /// The agent has only now been told.
    Ordered,
    Hidden(String),
    LeaseOver,
}

impl Workflow for InstanceFlow {
    type Resource = Instance;
    type Database = Mongo;
    type Effect = Cancel;

    async fn step(&self, instance: &mut Instance, step: &mut Step<Cancel>) -> Result<Outcome> {
        let (phase, waiting_key) = (instance.phase, self.apply_keys(instance, &step.claim).await?);
        let outcome = match phase {
            Phase::Starting | Phase::Watching => self.watch(instance, step).await?,
            Phase::Stopping | Phase::Decommissioning => self.wind_down(instance, step).await?,
            Phase::Stopped | Phase::Ended => Outcome::Done,
        };
        instance.settle();
        Ok(match (outcome, waiting_key) {
            _ if instance.phase != phase => Outcome::Advance,
            (Outcome::Done, Some(obstacle)) => step.poll(obstacle),
            (Outcome::Wait { after, .. }, Some(obstacle)) if phase == Phase::Watching => {
                Outcome::wait(obstacle, after)
            }
            (outcome, _) => outcome,
        })
    }

    fn deadline(&self, instance: &Instance) -> Option<Duration> {
        let is_moving =
            matches!(instance.phase, Phase::Starting | Phase::Stopping | Phase::Decommissioning);
        is_moving.then_some(self.0.config.deadlines.step)
    }

    /// It goes on being watched, and may yet run. A stop or a removal never gives up.
    fn fail(&self, instance: &mut Instance, reason: String, _: &mut Step<Cancel>) {
        if instance.should_run() {
            (instance.phase, instance.fault) = (Phase::Watching, Some(reason));
            instance.settle();
        }
    }

    async fn apply(&self, tx: &mut Tx, Cancel(id): &Cancel) -> store::Result<()> {
        let apps = &self.0.store.apps;
        let open = apps.open_operations(tx, id).await?;
        apps.operations
            .update_all(tx, &Vec::from_iter(open.iter().map(|it| it.change(Operation::cancel))))
            .await
    }
}

impl InstanceFlow {
    async fn watch(&self, instance: &mut Instance, step: &Step<Cancel>) -> Result<Outcome> {
        if instance.placement.is_none() {
            instance.fault = None;
            return Ok(Outcome::Done);
        }
        let (config, sight) = (&self.0.config, self.look(instance, &step.claim).await?);
        let silent_since = instance.silent_since.take().unwrap_or_else(time::now);
        let awaited = match sight {
            Sight::Seen(Condition::AsWished) => {
                (instance.phase, instance.fault) = (Phase::Watching, None);
                "its next inspection".into()
            }
            Sight::Seen(Condition::Failed(fault)) => {
                (instance.phase, instance.fault) =
                    (Phase::Watching, Some(agent::one_line(&fault, LONGEST_FAULT)));
                "its next inspection".into()
            }
            Sight::Seen(Condition::Working) if instance.fault.is_some() => {
                "its next inspection".into()
            }
            // After a reboot or a reinstall too.
            Sight::Seen(Condition::Working) | Sight::Ordered => {
                (instance.phase, instance.fault) = (Phase::Starting, None);
                return Ok(step.poll("its images to be fetched, and its containers to start"));
            }
            Sight::Hidden(obstacle) => {
                if instance.phase == Phase::Watching
                    && silent_since + config.agents.silence < time::now()
                {
                    instance.fault = Some(obstacle.clone());
                }
                instance.silent_since = Some(silent_since);
                obstacle
            }
            Sight::LeaseOver => return Ok(Outcome::Advance),
        };
        // A container that is going to fail mostly does so soon.
        Ok(Outcome::wait(
            awaited,
            (step.elapsed() / 2).max(Duration::from_millis(250)).min(config.apps.inspect_every),
        ))
    }

    async fn wind_down(&self, instance: &mut Instance, step: &mut Step<Cancel>) -> Result<Outcome> {
        if instance.phase == Phase::Decommissioning && !instance.members.is_empty() {
            step.stage(Cancel(instance.id.clone()));
            instance.members.clear();
        }
        let sight = match instance.placement {
            Some(_) => self.look(instance, &step.claim).await?,
            None => Sight::Seen(Condition::AsWished),
        };
        match sight {
            Sight::Seen(Condition::Failed(obstacle)) | Sight::Hidden(obstacle) => {
                return Ok(step.poll(agent::one_line(&obstacle, LONGEST_FAULT)));
            }
            Sight::Seen(Condition::Working) | Sight::Ordered => {
                return Ok(step.poll("its containers to stop"));
            }
            _ if instance.phase == Phase::Stopping => instance.phase = Phase::Stopped,
            Sight::Seen(Condition::AsWished) | Sight::LeaseOver if instance.keys.is_empty() => {
                instance.phase = Phase::Ended
            }
            // A key on another node must not hold this one's GPUs. The step says what it waits for.
            Sight::Seen(Condition::AsWished) | Sight::LeaseOver => {
                instance.placement.iter_mut().for_each(|placement| placement.gpus.clear());
                return Ok(Outcome::Done);
            }
        }
        Ok(Outcome::Advance)
    }

    async fn look(&self, instance: &mut Instance, claim: &Claim) -> Result<Sight> {
        let Some(node_id) = instance.placement.as_ref().map(|it| it.host.node_id.clone()) else {
            return Ok(Sight::LeaseOver);
        };
        let (nodes, instance_id) = (&self.0.app_nodes, instance.id.clone());
        let mut heard = nodes
            .run(&instance.owner, &node_id, &AppTask::Inspect { instance_id: instance_id.clone() })
            .await?;
        if let Heard::Output(output) = &heard {
            match serde_json::from_str(output) {
                Ok(Status { generation, condition }) if generation == instance.generation => {
                    return Ok(Sight::Seen(condition));
                }
                Ok(_) => {}
                Err(_) => return Ok(Sight::Hidden("the node's agent was not understood".into())),
            }
            let wish = match instance.phase {
                Phase::Starting | Phase::Watching => {
                    self.0.workload(instance).await?.map_or(Wish::Stopped, Wish::Running)
                }
                Phase::Stopping | Phase::Stopped => Wish::Stopped,
                Phase::Decommissioning | Phase::Ended => Wish::Gone,
            };
            let keep = AppTask::Keep {
                instance_id,
                order: Order { generation: instance.generation, wish },
            };
            heard = claim.fence(nodes.run(&instance.owner, &node_id, &keep)).await?;
        }
        Ok(match heard {
            Heard::Output(_) => Sight::Ordered,
            Heard::Obstacle(obstacle) => Sight::Hidden(obstacle),
            Heard::LeaseOver => {
                instance.lose(&node_id);
                Sight::LeaseOver
            }
        })
    }

    /// Says what one of them waits for, if any does. A node that is away holds up no other.
    async fn apply_keys(&self, instance: &mut Instance, claim: &Claim) -> Result<Option<String>> {
        let (id, owner) = (&instance.id, &instance.owner);
        let pending = instance.keys.iter().filter(|key| !key.is_applied).map(|key| {
            let Host { node_id, user, .. } = key.host.clone();
            let task =
                AppTask::SetKey { instance_id: id.clone(), user, key: key.public_key.clone() };
            async move {
                claim
                    .fence(self.0.app_nodes.run(owner, &node_id, &task))
                    .await
                    .map(|heard| (node_id, heard))
            }
        });
        let outcomes: Vec<_> =
            stream::iter(Vec::from_iter(pending)).buffered(KEYS_AT_ONCE).try_collect().await?;
        let mut waiting = None;
        for (node_id, heard) in outcomes {
            match heard {
                Heard::Output(_) => instance.key_on(&node_id)?.is_applied = true,
                Heard::Obstacle(obstacle) => {
                    waiting = Some(format!("its key on node {node_id}: {obstacle}"))
                }
                Heard::LeaseOver => instance.lose(&node_id),
            }
        }
        instance.keys.retain(|key| key.public_key.is_some() || !key.is_applied);
        Ok(waiting)
    }
}

impl Site {
    /// With its secrets and volumes as they are now, each of which must be its own project's.
    pub async fn workload(&self, instance: &Instance) -> Result<Option<Workload>> {
        let Instance { id, owner, deployment, placement, .. } = instance;
        let (mut bindings, scope) = (Bindings::default(), Scope::Project(owner.clone()));
        // It quotes nothing, since a secret's value may have been pasted in place of its id.
        let missing = |field: String| {
            Error::new(Code::NotFound, format!("{field}: the project has none with this id"))
        };
        for (name, secret_id) in &deployment.secrets {
            let (field, found) =
                (format!("secrets.{name}"), self.store.apps.secret(&scope, secret_id).await?);
            let secret = found.ok_or_else(|| missing(field.clone()))?.resource;
            if secret.kind != SecretKind::Runtime {
                return Err(Error::invalid(
                    &field,
                    "is an SSH key, which is only ever delivered to a service account",
                ));
            }
            bindings.secrets.insert(name.clone(), secret.open(self.store.db.sealer())?);
        }
        let mounts = if deployment.volumes.is_empty() {
            Vec::new()
        } else {
            self.peers.mounts(owner).await?
        };
        for (name, volume_id) in &deployment.volumes {
            let mount = mounts.iter().find(|it| it.volume_id == volume_id.as_str());
            let mount = mount.ok_or_else(|| missing(format!("volumes.{name}")))?;
            let (mount_point, read_only) =
                (mount.mount_point.clone(), mount.access() != Access::ReadWrite);
            bindings.storage.insert(name.clone(), Storage::Shared { mount_point, read_only });
        }
        deployment.render(id, placement.as_ref(), &bindings)
    }
}
