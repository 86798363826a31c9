//! Where webhooks go, and how they get there.

mod portal;
mod signature;
mod webhook;

use std::collections::HashMap;

use mesh::retry::Policy;
use pki::{Credentials, Roots};

pub use webhook::Refusal;

use crate::{
    PortalConfig,
    model::{EndpointId, Received},
};

pub struct Endpoint {
    /// The types of event that it takes.
    types: &'static [&'static str],
    pub retry: Policy,
    pub webhook: webhook::Webhook,
}

/// Every endpoint that is configured.
pub struct Endpoints(HashMap<EndpointId, Endpoint>);

impl Endpoints {
    pub fn new(
        portal: Option<&PortalConfig>,
        roots: &Roots,
        own: &Credentials,
    ) -> anyhow::Result<Self> {
        let mut endpoints = HashMap::new();
        if let Some(config) = portal {
            let endpoint = portal::state_change(config, roots, own)?;
            endpoints.insert(EndpointId::portal_state_change(), endpoint);
        }
        Ok(Self(endpoints))
    }

    pub fn get(&self, id: &EndpointId) -> Option<&Endpoint> {
        self.0.get(id)
    }

    pub fn wanting(&self, event: &Received) -> impl Iterator<Item = &EndpointId> {
        let wants = |endpoint: &Endpoint| endpoint.types.contains(&event.raw.r#type.as_str());
        self.0.iter().filter(move |(_, endpoint)| wants(endpoint)).map(|(id, _)| id)
    }
}
