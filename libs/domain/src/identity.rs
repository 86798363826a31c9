//! Who is at the other end of a connection.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::NodeId;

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
    NetworkManager,
    StoragePlugin,
    OrbiterMetering,
    AlertRelay,
    SiteManager,
}

impl Service {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The name in the service's certificate, which clients check whatever address they dialled.
    pub fn dns_name(self) -> String {
        format!("{self}.gpuaas.internal")
    }
}

/// What a certificate says its holder is, written as a SPIFFE id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Identity {
    Service(Service),
    Node(NodeId),
    Portal,
}

const TRUST_DOMAIN: &str = "spiffe://gpuaas/";

impl Identity {
    pub fn from_uri(uri: &str) -> Option<Self> {
        let path = uri.strip_prefix(TRUST_DOMAIN)?;
        match path.split_once('/') {
            Some(("service", name)) => name.parse().ok().map(Self::Service),
            Some(("node", id)) => id.parse().ok().map(Self::Node),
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
            Self::Portal => write!(f, "{TRUST_DOMAIN}portal"),
        }
    }
}
