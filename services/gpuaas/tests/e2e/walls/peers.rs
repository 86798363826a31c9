//! The certificates that a connection can show.

use std::time::Duration;

use domain::{Identity, Service};
use pki::{Authority, Key, Profile};

use crate::harness::Site;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    Service(Service),
    Portal,
    /// What any tenant can read off one of its machines.
    Node,
    Anonymous,
}

/// A certificate chain and its key, in PEM.
pub struct Pem {
    pub chain: String,
    pub key: String,
}

impl Peer {
    pub const EDGE: Self = Self::Service(Service::Edge);

    pub fn all() -> impl Iterator<Item = Self> {
        let services = Service::ALL.iter().copied().map(Self::Service);
        services.chain([Self::Portal, Self::Node, Self::Anonymous])
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Service(service) => service.name(),
            Self::Portal => "portal",
            Self::Node => "node",
            Self::Anonymous => "none",
        }
    }

    pub fn pem(self, site: &Site, node_id: &str) -> Option<Pem> {
        let stored = |name| {
            let read = |extension| site.inner.read(format!("pki/{name}.{extension}")).unwrap();
            Pem { chain: read("pem"), key: read("key") }
        };
        match self {
            Self::Service(_) | Self::Portal => Some(stored(self.name())),
            Self::Node => {
                // An agent's key never leaves it, so the CA certifies the same node once more.
                let (issuer, key) = (stored("issuer"), stored(Self::Portal.name()).key);
                let request = Key::from_pem(&key).unwrap().signing_request().unwrap();
                let profile = Profile::Member(Identity::Node(node_id.parse().unwrap()));
                let authority = Authority::from_pem(&issuer.chain, &issuer.key).unwrap();
                let chain = authority.issue(&request, &profile, Duration::from_secs(3600)).unwrap();
                Some(Pem { chain, key })
            }
            Self::Anonymous => None,
        }
    }
}
