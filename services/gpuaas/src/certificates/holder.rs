//! Whose certificate a command is about.

use std::str::FromStr;

use anyhow::{anyhow, ensure};
use domain::{ClientName, Identity, Service};

const API: &str = "api";
const PORTAL: &str = "portal";
/// The CA's own files, which lie in the same directory.
const AUTHORITY_FILES: [&str; 4] = ["ca", "bridge", "issuer", "issued"];

/// Never a node or a site, whose certificates rest on a lease or a password.
#[derive(Clone, Debug)]
pub enum Holder {
    Service(Service),
    Portal,
    Client(ClientName),
    /// The edge's listener.
    Api,
}

impl Holder {
    /// Its files are `NAME.pem` and `NAME.key`.
    pub fn name(&self) -> &str {
        match self {
            Self::Service(service) => service.name(),
            Self::Portal => PORTAL,
            Self::Client(name) => name.as_str(),
            Self::Api => API,
        }
    }

    pub fn identity(&self) -> Option<Identity> {
        match self {
            Self::Service(service) => Some(Identity::Service(*service)),
            Self::Portal => Some(Identity::Portal),
            Self::Client(name) => Some(Identity::Client(name.clone())),
            Self::Api => None,
        }
    }
}

impl FromStr for Holder {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        if let Some(name) = text.strip_prefix("client/") {
            // Some file systems ignore case.
            let file = name.to_ascii_lowercase();
            let is_taken = matches!(&*file, API | PORTAL)
                || file.parse::<Service>().is_ok()
                || AUTHORITY_FILES.contains(&&*file);
            ensure!(!is_taken, "a client cannot be called {name}, since {file}.pem is another's");
            return Ok(Self::Client(name.parse()?));
        }
        match text {
            API => Ok(Self::Api),
            PORTAL => Ok(Self::Portal),
            _ => text.parse().map(Self::Service).map_err(|_| {
                let services: Vec<_> = Service::ALL.iter().map(|it| it.name()).collect();
                anyhow!("expected {PORTAL}, client/NAME, {API}, or one of {}", services.join(", "))
            }),
        }
    }
}
