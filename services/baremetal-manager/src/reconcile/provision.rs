//! A lease's way up to ACTIVE.

use domain::{Error, Result, time};
use reconcile::Outcome;
use secrecy::ExposeSecret;
use store::{Database, Sealer};

use super::{
    ask_again,
    node::{Handover, NodeFlow, Step, blame_machine},
};
use crate::{
    cloud_init::Settings,
    drivers::{Settling, maas::Status},
    model::{Enrollment, Node, NodePhase, Order},
};

const TAKEN: &str = "the machine is no longer ours in MAAS";

impl NodeFlow {
    /// Gathers and stores all that cloud-init will carry, so that every attempt sends the same.
    pub(super) async fn stage(&self, node: &mut Node, step: &mut Step) -> Result<Outcome> {
        let attachment = match self.site.peers.stage(node).await? {
            Settling::Settled(attachment) => attachment,
            Settling::Waiting(reason) | Settling::Obstructed(reason) => {
                return Ok(ask_again(reason));
            }
        };
        let Some(host) = self.site.maas.hold(&node.hold.machine_id, &node.id, &step.claim).await?
        else {
            return Ok(blame_machine(node, step, "the machine is not Ready in MAAS".into()));
        };
        let Some(boot_mac) = host.boot_mac() else {
            return Ok(blame_machine(node, step, "MAAS knows no boot interface".into()));
        };
        let token = Sealer::generate_key()?;
        let token = self.sealer().seal(node.id.as_str(), token.expose_secret().as_bytes())?;
        node.enrollment = Some(Enrollment { token, boot_mac, agent_key: None, mismatch: None });
        node.attachment = Some(attachment);
        node.phase = NodePhase::Deploying;
        Ok(Outcome::Advance)
    }

    pub(super) async fn deploy(&self, node: &mut Node, step: &mut Step) -> Result<Outcome> {
        let (maas, machine_id) = (&self.site.maas, &node.hold.machine_id);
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
        let Some(host) = self.site.maas.held(&node.hold.machine_id, &node.id).await? else {
            return Ok(blame_machine(node, step, TAKEN.into()));
        };
        match host.status {
            Status::Deploying => Ok(step.poll("MAAS to install the image")),
            Status::Deployed => {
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
            return Ok(Outcome::wait("the node's agent to enrol", self.site.deadlines.enroll));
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
        Ok(match self.order(node).await?.user_data {
            Some(_) => Outcome::Fail(fault),
            None => blame_machine(node, step, fault),
        })
    }

    pub(super) async fn join(&self, node: &mut Node, step: &mut Step) -> Result<Outcome> {
        match self.site.peers.join(node).await? {
            // A link may need a while to come up after the boot.
            Settling::Obstructed(reason) if step.elapsed() >= self.site.deadlines.link => {
                self.blame_booted_machine(node, step, reason).await
            }
            Settling::Waiting(reason) | Settling::Obstructed(reason) => Ok(ask_again(reason)),
            Settling::Settled(isolation) => {
                node.isolation = isolation;
                node.active_at = Some(time::now());
                node.phase = NodePhase::Active;
                Ok(Outcome::Done)
            }
        }
    }

    pub(super) async fn substitute(&self, node: &mut Node, step: &mut Step) -> Result<Outcome> {
        let store = &self.site.store;
        let free = store.free_machines(&mut store.db.begin().await?, &node.flavor.name, 1).await?;
        let Some(machine) = free.first() else {
            let fault = node.faults.last().map_or("the machine failed", String::as_str);
            return Ok(Outcome::Fail(format!("{fault}; no substitute is free")));
        };
        node.hold = machine.resource.next_hold();
        node.phase = NodePhase::Staging;
        step.stage(Handover::Take { hold: node.hold.clone(), node_id: node.id.clone() });
        Ok(Outcome::Advance)
    }

    async fn user_data(&self, node: &Node) -> Result<String> {
        let (Some(enrollment), Some(attachment)) = (&node.enrollment, &node.attachment) else {
            return Err(Error::internal("a node is deploying without having been staged"));
        };
        let order = self.order(node).await?;
        let token = self.sealer().open(node.id.as_str(), &enrollment.token)?;
        let tenant_data = order.user_data.map(|data| self.sealer().open(order.id.as_str(), &data));
        self.cloud_init.render(Settings {
            node_id: &node.id,
            token: String::from_utf8(token).map_err(Error::internal)?,
            boot_mac: &enrollment.boot_mac,
            attachment,
            ssh_keys: &order.ssh_keys,
            tenant_data: tenant_data.transpose()?.as_deref(),
        })
    }

    async fn order(&self, node: &Node) -> Result<Order> {
        let order = self.site.store.orders.get_unhurried(&node.order_id).await?;
        order.map(|record| record.resource).ok_or_else(|| Error::internal("a node has no order"))
    }

    fn sealer(&self) -> &Sealer {
        self.site.store.db.sealer()
    }
}
