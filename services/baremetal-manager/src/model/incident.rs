//! Fatal faults that monitoring has seen. A tenant has root, and can make one up.

use std::{collections::BTreeSet, time::Duration};

use domain::{
    AlertId, NodeId, Owner, Service, TenantId,
    time::{self, Time},
};
use proto::{
    baremetal::v1::{self as api, IncidentResponse},
    events::v1::ConfirmedOutage,
};
use reconcile::Announcement;
use serde::{Deserialize, Serialize};

use crate::config::HealingConfig;

/// A fault on a node's machine, for as long as one of its alerts fires.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    pub alerts: BTreeSet<AlertId>,
    pub reason: String,
    pub since: Time,
    pub response: Response,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
pub enum Response {
    Notified,
    Withheld,
    AwaitingMachine,
    Replacing,
}

/// Time that a tenant is credited if the machine's next burn-in finds a fault in its GPUs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outage {
    pub node_id: NodeId,
    pub owner: Owner,
    pub from: Time,
    /// The latest that it can end, until the fault has passed.
    pub to: Time,
    pub reason: String,
    pub confirmed: bool,
}

/// The automatic actions that count against the caps.
#[derive(Default, Serialize, Deserialize)]
pub struct Repairs {
    recent: Vec<Repair>,
}

#[derive(Serialize, Deserialize)]
struct Repair {
    at: Time,
    /// `None` for an idle machine.
    tenant_id: Option<TenantId>,
}

impl Incident {
    pub fn view(&self) -> api::Incident {
        let response = match self.response {
            Response::Notified => IncidentResponse::Notified,
            Response::Withheld => IncidentResponse::Withheld,
            Response::AwaitingMachine => IncidentResponse::AwaitingMachine,
            Response::Replacing => IncidentResponse::Replacing,
        };
        let since = Some(proto::time::encode(self.since));
        api::Incident { reason: self.reason.clone(), since, response: response.into() }
    }
}

impl Outage {
    pub fn new(node_id: &NodeId, owner: &Owner, incident: &Incident, longest: Duration) -> Self {
        let Incident { reason, since: from, .. } = incident.clone();
        Self {
            node_id: node_id.clone(),
            owner: owner.clone(),
            from,
            to: from + longest,
            reason,
            confirmed: false,
        }
    }

    pub fn end(&mut self) {
        self.to = self.to.min(time::now());
    }

    pub fn announcement(&self) -> Announcement {
        let confirmed = ConfirmedOutage {
            node_id: self.node_id.to_string(),
            from: Some(proto::time::encode(self.from)),
            to: Some(proto::time::encode(self.to)),
            reason: self.reason.clone(),
        };
        let news = Announcement::new("usage.outage", &confirmed).to(&[Service::OrbiterMetering]);
        news.about(&self.owner.tenant_id, Some(&self.owner.project_id))
    }
}

impl Repairs {
    /// Counts one more action, unless a cap is reached.
    pub fn admit(&mut self, tenant_id: Option<&TenantId>, caps: HealingConfig) -> bool {
        let now = time::now();
        self.recent.retain(|repair| now < repair.at + caps.window);
        let own =
            self.recent.iter().filter(|repair| repair.tenant_id.as_ref() == tenant_id).count();
        let has_room =
            self.recent.len() < caps.fleet_cap && (tenant_id.is_none() || own < caps.tenant_cap);
        self.recent.extend(has_room.then(|| Repair { at: now, tenant_id: tenant_id.cloned() }));
        has_room
    }
}
