//! Who is at the other end of a connection.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{ClientName, ClusterId, NodeId, SiteId};

/// A process of the control plane.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Service {
    Edge,
    OrbiterAuth,
    BaremetalManager,
    CompassOrchestrator,
    NetworkManager,
    StoragePlugin,
    OrbiterMetering,
    AlertRelay,
    SiteManager,
}

impl Service {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;
    /// No certificate but a service's has a name under this.
    pub const DOMAIN: &str = "gpuaas.internal";

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The name in the service's certificate, which clients check whatever address they dialled.
    pub fn dns_name(self) -> String {
        format!("{self}.{}", Self::DOMAIN)
    }
}

/// What a certificate says its holder is, written as a SPIFFE id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Identity {
    Service(Service),
    Node(NodeId),
    /// The agent in a cluster.
    Cluster(ClusterId),
    Site(SiteId),
    Portal,
    /// Any other outside program. It may call only what names it in the settings.
    Client(ClientName),
}

const TRUST_DOMAIN: &str = "spiffe://gpuaas/";

impl Identity {
    pub fn from_uri(uri: &str) -> Option<Self> {
        let path = uri.strip_prefix(TRUST_DOMAIN)?;
        match path.split_once('/') {
            Some(("service", name)) => name.parse().ok().map(Self::Service),
            Some(("node", id)) => id.parse().ok().map(Self::Node),
            Some(("cluster", id)) => id.parse().ok().map(Self::Cluster),
            Some(("site", id)) => id.parse().ok().map(Self::Site),
            Some(("client", name)) => name.parse().ok().map(Self::Client),
            None if path == "portal" => Some(Self::Portal),
            _ => None,
        }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Service(service) => write!(f, "{TRUST_DOMAIN}service/{service}"),
            Self::Node(id) => write!(f, "{TRUST_DOMAIN}node/{id}"),
            Self::Cluster(id) => write!(f, "{TRUST_DOMAIN}cluster/{id}"),
            Self::Site(id) => write!(f, "{TRUST_DOMAIN}site/{id}"),
            Self::Client(name) => write!(f, "{TRUST_DOMAIN}client/{name}"),
            Self::Portal => write!(f, "{TRUST_DOMAIN}portal"),
        }
    }
}
