//! What has happened to each machine. An entry commits with the change that it tells of.

use domain::{
    CorrelationId, EventId, MachineId, NodeId, PrincipalId,
    time::{self, Time},
};
use mesh::context::Origin;
use proto::baremetal::v1::{self as api, EraseMethod, EraseResult};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    #[serde(rename = "_id")]
    pub id: EventId,
    pub machine_id: MachineId,
    at: Time,
    what: Happening,
    detail: String,
    node_id: Option<NodeId>,
    principal: Option<PrincipalId>,
    correlation_id: CorrelationId,
    erasure: Option<Erasure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Happening {
    Registered,
    Corrected,
    HardwareChanged,
    BurnInPassed,
    BurnInFailed,
    Approved,
    Leased,
    Returned,
    Suspected,
    RetestBegun,
    Erased,
    EraseFailed,
    Cordoned,
    Uncordoned,
    Quarantined,
    Drifted,
    Restored,
    MaintenanceScheduled,
    MaintenanceEnded,
    Retired,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Erasure {
    Verified { started_at: Option<Time> },
    Failed { started_at: Option<Time> },
    DisksDestroyed,
}

impl Entry {
    pub fn new(machine_id: &MachineId, what: Happening, detail: impl Into<String>) -> Self {
        Self {
            id: EventId::generate(),
            machine_id: machine_id.clone(),
            at: time::now(),
            what,
            detail: detail.into(),
            node_id: None,
            principal: None,
            correlation_id: Origin::current().correlation_id,
            erasure: None,
        }
    }

    #[must_use]
    pub fn of(self, node_id: Option<&NodeId>) -> Self {
        Self { node_id: node_id.cloned(), ..self }
    }

    #[must_use]
    pub fn by(self, principal: &PrincipalId) -> Self {
        Self { principal: Some(principal.clone()), ..self }
    }

    #[must_use]
    pub fn recording(self, erasure: Erasure) -> Self {
        Self { erasure: Some(erasure), ..self }
    }

    /// A tenant reads this, so it has nothing of the operator's words.
    pub fn erasure(&self) -> Option<api::Erasure> {
        let by_maas = EraseMethod::SecureEraseOrZeroFill;
        let (method, result, started_at, detail) = match self.erasure? {
            Erasure::Verified { started_at } => (by_maas, EraseResult::Erased, started_at, ""),
            Erasure::Failed { started_at } => {
                (by_maas, EraseResult::Failed, started_at, &*self.detail)
            }
            Erasure::DisksDestroyed => (EraseMethod::DisksDestroyed, EraseResult::Erased, None, ""),
        };
        Some(api::Erasure {
            machine_id: self.machine_id.to_string(),
            method: method.into(),
            result: result.into(),
            detail: detail.to_owned(),
            started_at: started_at.map(proto::time::encode),
            finished_at: Some(proto::time::encode(self.at)),
        })
    }

    pub fn view(&self) -> api::HistoryEntry {
        api::HistoryEntry {
            at: Some(proto::time::encode(self.at)),
            event: self.what.to_string(),
            detail: self.detail.clone(),
            node_id: self.node_id.clone().map(String::from).unwrap_or_default(),
            principal_id: self.principal.clone().map(String::from).unwrap_or_default(),
            correlation_id: self.correlation_id.to_string(),
            erasure: self.erasure(),
        }
    }
}
