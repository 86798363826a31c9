//! Where a node's agent is connected, and what it last said. Only changes are stored.

use domain::{EventId, NodeId, time::Time};
use mongodb::bson::Binary;
use pki::Fingerprint;
use prost::Message;
use proto::agent::v1::HostStatus;
use serde::{Deserialize, Serialize};

/// One installation's agent. A reinstall or a substitution gives the node another key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AgentId {
    pub node_id: NodeId,
    pub key: Fingerprint,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Presence {
    #[serde(rename = "_id")]
    pub node_id: NodeId,
    pub key: Fingerprint,
    /// Names the stream. A later one sorts after it, and takes its place.
    pub session: EventId,
    /// The address of the replica that holds it.
    pub replica: String,
    /// A replica that dies leaves this set.
    pub connected: bool,
    pub since: Time,
    /// A `HostStatus`.
    pub status: Binary,
    pub failed_offer: Option<FailedOffer>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FailedOffer {
    pub task_id: String,
    pub error: String,
}

impl Presence {
    pub fn status(&self) -> HostStatus {
        HostStatus::decode(&*self.status.bytes).unwrap_or_default()
    }

    pub fn encode(status: &HostStatus) -> Binary {
        Binary {
            subtype: mongodb::bson::spec::BinarySubtype::Generic,
            bytes: status.encode_to_vec(),
        }
    }
}
