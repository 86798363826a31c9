use std::collections::BTreeMap;

use domain::{
    AlertId, MachineId, NodeId, PrincipalId, ProjectId, Scope, Service, TenantId, time::Time,
};
use mesh::context::Origin;
use proto::{
    baremetal::v1::Node,
    events::v1::{self as api, AlertStatus, Audience, Event, Fault, Severity},
};
use reconcile::Announcement;
use serde::{Deserialize, Serialize};
use sqlx::FromRow;

use super::{Received, Signal, numbered, one_line};

/// One alert, from its firing to its resolution.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub id: AlertId,
    /// alert-relay itself, unless a service raised it.
    pub source: Service,
    pub fingerprint: Option<String>,
    /// How many events have told of it.
    pub version: u64,
    pub name: String,
    #[serde(with = "numbered")]
    pub severity: Severity,
    /// As its rule says.
    #[serde(with = "numbered")]
    pub audience: Audience,
    pub fatal: bool,
    pub machine_id: Option<MachineId>,
    pub scraped_as: Option<NodeId>,
    /// These three are whose it is.
    pub tenant_id: Option<TenantId>,
    pub project_id: Option<ProjectId>,
    pub node_id: Option<NodeId>,
    pub summary: String,
    pub details: BTreeMap<String, String>,
    pub firing: bool,
    pub silenced: bool,
    pub starts_at: Time,
    pub ends_at: Option<Time>,
    /// It stays set on one that ended for want of a repeat.
    pub expires_at: Option<Time>,
    pub acknowledged: BTreeMap<Side, Acknowledgement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Side {
    Operators,
    Tenant,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Acknowledgement {
    pub at: Time,
    pub by: PrincipalId,
}

/// A span in which a tenant held a machine.
#[derive(Clone, Debug, FromRow)]
pub struct Lease {
    pub node_id: NodeId,
    pub machine_id: MachineId,
    pub tenant_id: TenantId,
    pub project_id: ProjectId,
    pub since: Time,
    pub until: Option<Time>,
}

impl Side {
    pub fn of(scope: &Scope) -> Self {
        if *scope == Scope::Platform { Self::Operators } else { Self::Tenant }
    }
}

impl Lease {
    /// `None` unless the event is of a node that has been ACTIVE.
    pub fn told_by(event: &Received) -> Option<Self> {
        let node: Node = event.data().filter(|_| event.source == Service::BaremetalManager)?;
        Some(Self {
            node_id: node.node_id.parse().ok()?,
            machine_id: node.machine_id.parse().ok()?,
            tenant_id: event.tenant_id.clone()?,
            project_id: event.project_id.clone()?,
            since: proto::time::decode(node.active_at?)?,
            until: node.billed_until.and_then(proto::time::decode),
        })
    }
}

impl Alert {
    pub fn new(signal: Signal) -> Self {
        Self {
            id: AlertId::generate(),
            source: Service::AlertRelay,
            fingerprint: Some(signal.fingerprint),
            version: 0,
            name: signal.name,
            severity: signal.severity,
            audience: signal.audience,
            fatal: signal.fatal,
            machine_id: signal.machine_id,
            scraped_as: signal.node_id,
            tenant_id: signal.tenant_id,
            project_id: signal.project_id,
            node_id: None,
            summary: signal.summary,
            details: signal.details,
            firing: true,
            silenced: false,
            starts_at: signal.starts_at,
            ends_at: None,
            expires_at: signal.expires_at,
            acknowledged: BTreeMap::new(),
        }
    }

    /// One that another service has raised or resolved. `None` for a notice, which has no id.
    pub fn told_by(event: &Received) -> Option<Self> {
        let told: api::Alert = event.data()?;
        let line = |text: &str| one_line(text, 1024);
        let signal = Signal {
            name: line(&told.name),
            severity: told.severity(),
            audience: event.audience,
            tenant_id: event.tenant_id.clone(),
            project_id: event.project_id.clone(),
            summary: line(&told.summary),
            details: told.details.iter().map(|(name, value)| (line(name), line(value))).collect(),
            starts_at: proto::time::decode(told.starts_at?)?,
            ..Signal::default()
        };
        Some(Self {
            id: told.alert_id.parse().ok()?,
            source: event.source,
            fingerprint: None,
            node_id: told.node_id.parse().ok(),
            firing: told.status() == AlertStatus::Firing,
            ends_at: told.ends_at.and_then(proto::time::decode),
            ..Self::new(signal)
        })
    }

    /// Whether a signal with its fingerprint tells of this alert, and not of a later one.
    pub fn is_told_by(&self, signal: &Signal) -> bool {
        // If it only went unrepeated, a repeat shows that it is firing anew.
        let has_lapsed = self.expires_at.is_some() && signal.resolved_at.is_none();
        self.ends_at.is_none_or(|end| {
            !has_lapsed && (signal.starts_at < end || signal.starts_at <= self.starts_at)
        })
    }

    /// Gives it to the lease's holder if it is theirs, and says whether it was.
    ///
    /// The time decides. A label can only withhold an alert, never hand it to someone.
    pub fn attribute_to(&mut self, lease: &Lease) -> bool {
        let began_in_time = match &self.scraped_as {
            // A node is scraped from its installation on, a little before it is ACTIVE.
            Some(node_id) => *node_id == lease.node_id,
            None => lease.since <= self.starts_at,
        };
        let is_theirs = self.tenant_id.is_none()
            && self.machine_id.as_ref() == Some(&lease.machine_id)
            && began_in_time
            && lease.until.is_none_or(|until| self.starts_at < until);
        if is_theirs {
            let Lease { node_id, tenant_id, project_id, .. } = lease.clone();
            (self.node_id, self.tenant_id, self.project_id) =
                (Some(node_id), Some(tenant_id), Some(project_id));
        }
        is_theirs
    }

    /// What has no tenant must still reach someone.
    fn reach(&self) -> Audience {
        match self.audience {
            Audience::Tenant | Audience::Both if self.tenant_id.is_none() => Audience::Operators,
            meant => meant,
        }
    }

    pub fn for_tenant(&self) -> bool {
        self.tenant_id.is_some() && self.reach() != Audience::Operators
    }

    pub fn for_project(&self) -> bool {
        self.for_tenant() && self.source != Service::OrbiterMetering
    }

    /// Its present state, as the next event about it.
    pub fn announce(&mut self) -> Event {
        self.version += 1;
        let kind = if self.firing { "alert.firing" } else { "alert.resolved" };
        let mut news = Announcement::new(kind, &self.view(None));
        (news.tenant_id, news.project_id) = (self.tenant_id.clone(), self.project_id.clone());
        news.into_event(Service::AlertRelay, self.id.as_str(), self.version, &Origin::current())
    }

    /// What baremetal-manager needs to know of it, if anything.
    pub fn fault(&self) -> Option<Event> {
        let machine_id = self.machine_id.as_ref().filter(|_| self.fatal)?;
        let node_id = self.scraped_as.as_ref().or(self.node_id.as_ref());
        let fault = Fault {
            alert_id: self.id.to_string(),
            machine_id: machine_id.to_string(),
            node_id: node_id.map(NodeId::to_string).unwrap_or_default(),
            reason: one_line(&self.summary, 200),
            since: Some(proto::time::encode(self.starts_at)),
        };
        let news = Announcement::new(
            if self.firing { "machine.faulted" } else { "machine.recovered" },
            &fault,
        );
        Some(news.into_event(
            Service::AlertRelay,
            self.id.as_str(),
            self.version,
            &Origin::current(),
        ))
    }

    pub fn view(&self, side: Option<Side>) -> api::Alert {
        let acknowledged = side.and_then(|side| self.acknowledged.get(&side));
        let status = if self.firing { AlertStatus::Firing } else { AlertStatus::Resolved };
        api::Alert {
            alert_id: self.id.to_string(),
            name: self.name.clone(),
            severity: self.severity.into(),
            status: status.into(),
            audience: self.reach().into(),
            tenant_id: self.tenant_id.clone().map(String::from).unwrap_or_default(),
            project_id: self.project_id.clone().map(String::from).unwrap_or_default(),
            node_id: self.node_id.clone().map(String::from).unwrap_or_default(),
            machine_id: self.machine_id.clone().map(String::from).unwrap_or_default(),
            summary: self.summary.clone(),
            details: self.details.clone(),
            silenced: self.silenced,
            starts_at: Some(proto::time::encode(self.starts_at)),
            ends_at: self.ends_at.map(proto::time::encode),
            acknowledged_at: acknowledged.map(|it| proto::time::encode(it.at)),
            acknowledged_by: acknowledged.map(|it| it.by.to_string()).unwrap_or_default(),
        }
    }
}
