//! A lease's way up to ACTIVE.

use std::time::Duration;

use domain::{Error, Result, time};
use reconcile::Outcome;
use store::Database;
use tokio::time::timeout;

use super::node::{Move, NodeFlow, Step, blame_machine, hand_over, suspect_machine};
use crate::{
    cloud_init::Settings,
    drivers::{Settling, maas::Status},
    model::{Enrollment, Node, NodePhase, Receipt, Setup},
};

const TAKEN: &str = "the machine is no longer ours in MAAS";
const RECEIPT_PATIENCE: Duration = Duration::from_secs(5);

impl NodeFlow {
    /// Gathers and stores all that cloud-init will carry, so that every attempt sends the same.
    pub(super) async fn stage(&self, node: &mut Node, step: &mut Step) -> Result<Outcome> {
        let attachment = match self.0.peers.stage(node).await? {
            Settling::Settled(attachment) => attachment,
            Settling::Waiting(reason) | Settling::Obstructed(reason) => {
                return Ok(Outcome::ask_again(reason));
            }
        };
        if node.is_reinstalling() && !self.undeploy(node, step).await? {
            return Ok(step.poll("MAAS to release the old installation"));
        }
        let Some(host) = self.0.maas.hold(&node.hold.machine_id, &node.id, &step.claim).await?
        else {
            return Ok(blame_machine(node, step, "the machine is not Ready in MAAS".into()));
        };
        let Some(boot_mac) = host.boot_mac() else {
            return Ok(blame_machine(node, step, "MAAS knows no boot interface".into()));
        };
        let token = self.0.new_token(&node.id)?;
        node.enrollment = Some(Enrollment {
            token,
            boot_mac,
            addresses: Vec::new(),
            agent_key: None,
            mismatch: None,
        });
        node.attachment = Some(attachment);
        node.phase = NodePhase::Deploying;
        Ok(Outcome::Advance)
    }

    pub(super) async fn deploy(&self, node: &mut Node, step: &mut Step) -> Result<Outcome> {
        let (maas, machine_id) = (&self.0.maas, &node.hold.machine_id);
        let Some(host) = maas.held(machine_id, &node.id).await? else {
            return Ok(blame_machine(node, step, TAKEN.into()));
        };
        // In any other state, an earlier attempt went through.
        if host.status == Status::Allocated {
            let user_data = self.user_data(node).await?;
            maas.deploy(machine_id, &node.image.maas_image, &user_data, &step.claim).await?;
        }
        node.phase = NodePhase::Installing;
        Ok(Outcome::Advance)
    }

    pub(super) async fn await_install(&self, node: &mut Node, step: &mut Step) -> Result<Outcome> {
        let Some(host) = self.0.maas.held(&node.hold.machine_id, &node.id).await? else {
            return Ok(blame_machine(node, step, TAKEN.into()));
        };
        match host.status {
            Status::Deploying => Ok(step.poll("MAAS to install the image")),
            Status::Deployed => {
                if let Some(enrollment) = &mut node.enrollment {
                    enrollment.addresses = host.ipv4_addresses();
                }
                node.phase = NodePhase::Enrolling;
                Ok(Outcome::Advance)
            }
            _ => {
                let fault = format!("the machine failed to deploy: MAAS says {}", host.status_name);
                Ok(blame_machine(node, step, fault))
            }
        }
    }

    /// Enrolment changes the record, which wakes this step.
    pub(super) async fn await_agent(&self, node: &mut Node, step: &mut Step) -> Result<Outcome> {
        let Some(Enrollment { agent_key: Some(_), mismatch, .. }) = node.enrollment.clone() else {
            return Ok(Outcome::wait("the node's agent to enrol", self.0.deadlines.enroll));
        };
        if let Some(mismatch) = mismatch {
            return self.blame_booted_machine(node, step, mismatch).await;
        }
        node.phase = NodePhase::Joining;
        Ok(Outcome::Advance)
    }

    /// By now the tenant's code has run as root, and that must not be able to quarantine machines.
    async fn blame_booted_machine(
        &self,
        node: &mut Node,
        step: &mut Step,
        fault: String,
    ) -> Result<Outcome> {
        if self.0.store.setup_of(node).await?.user_data.is_none() {
            return Ok(blame_machine(node, step, fault));
        }
        suspect_machine(node, fault);
        Ok(Outcome::Advance)
    }

    pub(super) async fn join(&self, node: &mut Node, step: &mut Step) -> Result<Outcome> {
        match self.0.peers.join(node).await? {
            // A link may need a while to come up after the boot.
            Settling::Obstructed(reason) if step.elapsed() >= self.0.deadlines.link => {
                self.blame_booted_machine(node, step, reason).await
            }
            Settling::Waiting(reason) | Settling::Obstructed(reason) => {
                Ok(Outcome::ask_again(reason))
            }
            Settling::Settled(isolation) => {
                (node.isolation, node.lacks_system) = (isolation, false);
                node.active_at.get_or_insert_with(time::now);
                node.finish(None);
                self.leave_receipt(node, step).await;
                let has_more = node.hold.maintenance.is_some() || node.incident.is_some();
                Ok(if has_more { Outcome::Advance } else { Outcome::Done })
            }
        }
    }

    /// No node waits for this: without a receipt, a restore only quarantines it.
    async fn leave_receipt(&self, node: &Node, step: &Step) {
        let (Some(receipt), machine_id) = (Receipt::of(node), &node.hold.machine_id) else {
            return;
        };
        let left = async {
            let sealed = receipt.seal(self.0.store.db.sealer(), machine_id)?;
            self.0.maas.leave_receipt(machine_id, sealed, &step.claim).await
        };
        let late = |_| Err(Error::unavailable("MAAS did not answer in time"));
        if let Err(error) = timeout(RECEIPT_PATIENCE, left).await.unwrap_or_else(late) {
            tracing::warn!(node_id = %node.id, error = domain::chain(&error), "cannot leave a receipt");
        }
    }

    pub(super) async fn substitute(&self, node: &mut Node, step: &mut Step) -> Result<Outcome> {
        let store = &self.0.store;
        let mut tx = store.db.begin().await?;
        let Some(machine) = store.stand_in(&mut tx, node).await? else {
            let fault = node.faults.last().map_or("the machine failed", String::as_str);
            return Ok(Outcome::Fail(format!("{fault}; no substitute is free")));
        };
        let former = std::mem::replace(&mut node.hold, machine.resource.next_hold());
        node.former_machines.push(former.machine_id);
        (node.phase, node.incident) = (NodePhase::Staging, None);
        hand_over(node, step, Move::Take(node.owner.tenant_id.clone()));
        Ok(Outcome::Advance)
    }

    pub(super) async fn user_data(&self, node: &Node) -> Result<String> {
        let enrollment =
            node.enrollment.as_ref().ok_or_else(|| Error::internal("a node has no token"))?;
        let Setup { ssh_keys, user_data } = self.0.store.setup_of(node).await?;
        let tenant_data =
            user_data.map(|data| self.0.store.db.sealer().open(node.order_id.as_str(), &data));
        let tenant_data = tenant_data.transpose()?;
        let token = self.0.token(&node.id, &enrollment.token)?;
        self.0.cloud_init.for_node(
            node,
            Settings { token, ssh_keys: &ssh_keys, tenant_data: tenant_data.as_deref() },
        )
    }
}
