//! What MAAS keeps for us of an ACTIVE node, so that its lease outlives the loss of our database.

use std::collections::BTreeMap;

use domain::{Error, MachineId, NetworkId, NodeId, OrderId, Owner, Result, time::Time};
use serde::{Deserialize, Serialize};
use store::{Sealed, Sealer};

use super::{Attachment, Enrollment, Flavor, Hold, Image, Node, NodePhase};

/// Sealed for its machine, so that nobody with access to MAAS can read, forge or move one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub node_id: NodeId,
    pub order_id: OrderId,
    pub owner: Owner,
    flavor: Flavor,
    image: Image,
    pub network_id: NetworkId,
    labels: BTreeMap<String, String>,
    protected: bool,
    pub attachment: Attachment,
    pub enrollment: Enrollment,
    isolation: Vec<i32>,
    pub active_at: Time,
}

impl Receipt {
    /// `None` until the node has become ACTIVE.
    pub fn of(node: &Node) -> Option<Self> {
        let node = node.clone();
        Some(Self {
            node_id: node.id,
            order_id: node.order_id,
            owner: node.owner,
            flavor: node.flavor,
            image: node.image,
            network_id: node.network_id,
            labels: node.labels,
            protected: node.protected,
            attachment: node.attachment?,
            enrollment: node.enrollment?,
            isolation: node.isolation,
            active_at: node.active_at?,
        })
    }

    pub fn seal(&self, sealer: &Sealer, machine_id: &MachineId) -> Result<Sealed> {
        sealer.seal(&place(machine_id), &serde_json::to_vec(self).map_err(Error::internal)?)
    }

    pub fn open(sealer: &Sealer, machine_id: &MachineId, sealed: &Sealed) -> Option<Self> {
        serde_json::from_slice(&sealer.open(&place(machine_id), sealed).ok()?).ok()
    }

    /// The node as it was ordered. Its SSH keys and its cloud-init data are not on a receipt.
    pub fn ordered_node(&self, hold: Hold) -> Node {
        let Self { node_id, order_id, owner, flavor, image, network_id, labels, protected, .. } =
            self.clone();
        let node = Node::new(node_id, (order_id, owner), (flavor, image), network_id, hold);
        Node { labels, protected, ..node }
    }

    /// Takes a node to where it was when this was written.
    pub fn activate(&self, node: &mut Node, hold: Hold) {
        let Self { image, attachment, enrollment, isolation, active_at, .. } = self.clone();
        if node.hold.machine_id != hold.machine_id {
            node.former_machines.push(node.hold.machine_id.clone());
        }
        (node.hold, node.image, node.isolation) = (hold, image, isolation);
        (node.attachment, node.enrollment) = (Some(attachment), Some(enrollment));
        (node.phase, node.operation, node.lacks_system) = (NodePhase::Active, None, false);
        node.active_at = Some(active_at);
    }
}

fn place(machine_id: &MachineId) -> String {
    format!("the receipt on {machine_id}")
}
