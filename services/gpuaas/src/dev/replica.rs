//! One process of a service, and the plan's names for its ports.

use devstack::replica_names;
use domain::Service;

pub struct Replica {
    pub service: Service,
    /// Names the child, its settings, its log and its gRPC port.
    pub name: String,
}

impl Replica {
    pub fn of(service: Service) -> impl Iterator<Item = Self> {
        replica_names(service.name()).map(move |name| Self { service, name })
    }

    pub fn admin_port(&self) -> String {
        format!("{}-admin", self.name)
    }

    /// The port for the portal, for agents or for sites, numbered like the replica: `api-2`.
    pub fn outside_port(&self) -> Option<String> {
        let port = match self.service {
            Service::Edge => "api",
            Service::BaremetalManager => "agents",
            Service::CompassOrchestrator => "cluster-agents",
            Service::SiteManager => "sites",
            _ => return None,
        };
        Some(self.name.replace(self.service.name(), port))
    }

    /// Where Prometheus asks for its targets, or sends its alerts.
    pub fn prometheus_port(&self) -> Option<String> {
        match self.service {
            Service::BaremetalManager => Some(format!("{}-discovery", self.name)),
            Service::AlertRelay => Some(format!("{}-intake", self.name)),
            _ => None,
        }
    }

    pub fn ports(&self) -> impl Iterator<Item = String> + use<> {
        let own = [self.name.clone(), self.admin_port()];
        own.into_iter().chain(self.outside_port()).chain(self.prometheus_port())
    }
}
