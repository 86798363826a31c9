//! Power and reinstallation. The node stays ACTIVE throughout.

use domain::Result;
use reconcile::Outcome;

use super::node::{Move, NodeFlow, Step, hand_over};
use crate::{
    drivers::maas::Status,
    model::{Node, NodePhase, Operation},
};

const NOT_DEPLOYED: &str = "MAAS no longer has the machine deployed for this node";

impl NodeFlow {
    pub(super) async fn power_off(&self, node: &mut Node, step: &Step) -> Result<Outcome> {
        if !self.is_deployed(node).await? {
            return Ok(Outcome::Fail(NOT_DEPLOYED.into()));
        }
        if !self.0.maas.switch_off(&node.hold.machine_id, &step.claim).await? {
            return Ok(step.poll("the machine to power off"));
        }
        node.powered_off = true;
        match node.operation {
            Some(Operation::Reboot) => node.phase = NodePhase::PoweringOn,
            _ => node.finish(None),
        }
        Ok(Outcome::Advance)
    }

    pub(super) async fn power_on(&self, node: &mut Node, step: &Step) -> Result<Outcome> {
        if !self.is_deployed(node).await? {
            return Ok(Outcome::Fail(NOT_DEPLOYED.into()));
        }
        let user_data = self.user_data(node).await?;
        if !self.0.maas.switch_on(&node.hold.machine_id, &user_data, &step.claim).await? {
            return Ok(step.poll("the machine to power on"));
        }
        node.powered_off = false;
        node.finish(None);
        Ok(Outcome::Advance)
    }

    /// The tenant's system must not be running when its ports return to the provisioning VLAN.
    pub(super) async fn uninstall(&self, node: &mut Node, step: &mut Step) -> Result<Outcome> {
        let (maas, id) = (&self.0.maas, &node.hold.machine_id);
        if self.is_deployed(node).await? && !maas.switch_off(id, &step.claim).await? {
            return Ok(step.poll("the machine to power off"));
        }
        self.0.switchboard.agents.disconnect(&node.id);
        (node.enrollment, node.lacks_system) = (None, true);
        node.hold.generation += 1;
        hand_over(node, step, Move::Renew);
        (node.phase, node.powered_off) = (NodePhase::Staging, false);
        Ok(Outcome::Advance)
    }

    /// MAAS deploys only from Ready. True once it is there, or allocated anew.
    pub(super) async fn undeploy(&self, node: &Node, step: &Step) -> Result<bool> {
        let (maas, id) = (&self.0.maas, &node.hold.machine_id);
        match maas.held(id, &node.id).await?.map(|host| host.status) {
            Some(Status::Allocated) => Ok(true),
            Some(status) if status.is_letting_go() => Ok(false),
            Some(_) => maas.release_unerased(id, &step.claim).await.map(|()| false),
            None => Ok(!maas.host(id).await?.is_some_and(|host| host.status.is_letting_go())),
        }
    }

    async fn is_deployed(&self, node: &Node) -> Result<bool> {
        let host = self.0.maas.held(&node.hold.machine_id, &node.id).await?;
        Ok(host.is_some_and(|host| host.status == Status::Deployed))
    }
}
