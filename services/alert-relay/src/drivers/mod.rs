//! Where webhooks go, and how they get there.

mod portal;
mod signature;
mod webhook;

use std::{collections::HashMap, convert::Infallible};

use mesh::retry::Policy;
use pki::{Credentials, Roots};
use tokio::task::JoinSet;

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
    /// Follows its certificate files for as long as it exists.
    _reloading: JoinSet<Infallible>,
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
            for (id, hook) in [
                (EndpointId::portal_state_change(), portal::STATE_CHANGE),
                (EndpointId::portal_alerts(), portal::ALERTS),
                (EndpointId::portal_clusters(), portal::CLUSTERS),
            ] {
                endpoints.insert(id, portal::endpoint(hook, config, roots, own)?);
            }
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
