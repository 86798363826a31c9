//! Prometheus' HTTP service discovery: the exporters on every machine that a node holds.
//!
//! The list shows the whole fleet, and Prometheus can renew no token. So it has a listener of its
//! own, for the client certificates that the settings name.

mod template;

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use anyhow::ensure;
use axum::{
    Extension, Json, Router,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::get,
};
use domain::{ClientName, MachineId, NodeId, Owner};
use ipnet::Ipv4Net;
use mesh::{Mesh, Peer};
use pki::tls::{Acceptor, ClientCertificate};
use serde::{Deserialize, Serialize};

use self::template::{Location, Template};
use crate::store::{Installed, Store};

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DiscoveryConfig {
    pub listen: SocketAddr,
    /// Whose certificates are admitted.
    pub clients: Vec<ClientName>,
    /// The management VLAN's. It picks `{address}` from those that MAAS gave a machine.
    pub subnet: Option<Ipv4Net>,
    pub dcgm_url: Template,
    pub node_url: Template,
}

impl Default for DiscoveryConfig {
    fn default() -> Self {
        Self {
            listen: mesh::config::loopback(8031),
            clients: Vec::new(),
            subnet: None,
            dcgm_url: Template::on_port(9400),
            node_url: Template::on_port(9100),
        }
    }
}

impl DiscoveryConfig {
    pub(crate) fn validate(&self) -> anyhow::Result<()> {
        ensure!(!self.clients.is_empty(), "bad setting `discovery.clients`: names nobody");
        ensure!(
            self.subnet.is_some() || !(self.dcgm_url.has_address() || self.node_url.has_address()),
            "bad setting `discovery.subnet`: is needed, since an exporter's URL has {{address}}"
        );
        Ok(())
    }

    fn address_of(&self, node: &Installed) -> Option<Ipv4Addr> {
        let subnet = self.subnet?;
        node.addresses.iter().copied().find(|address| subnet.contains(address))
    }

    /// `None` if the machine lacks an address that is needed.
    fn targets<'a>(&self, node: &'a Installed) -> Option<Vec<Target<'a>>> {
        let Installed { id: node_id, machine_id, gpu_count, owner, cluster_id, .. } = node;
        let role = if cluster_id.is_some() { "cluster" } else { "standalone" };
        let address = self.address_of(node);
        let dcgm = (*gpu_count > 0).then_some((Exporter::Dcgm, &self.dcgm_url));
        let target = |(exporter, url): (Exporter, &Template)| {
            let Location { scheme, authority, path } = url.locate(machine_id, address)?;
            let labels = Labels { scheme, path, machine_id, node_id, owner, role, exporter };
            Some(Target { targets: [authority], labels })
        };
        dcgm.into_iter().chain([(Exporter::Node, &self.node_url)]).map(target).collect()
    }
}

#[derive(Serialize)]
struct Target<'a> {
    targets: [String; 1],
    labels: Labels<'a>,
}

/// Each is always set, so that an exporter cannot supply it. The owner serves the tenant's own queries:
/// for alerts and measured use, a sample belongs to whoever held the machine at its time.
#[derive(Serialize)]
struct Labels<'a> {
    #[serde(rename = "__scheme__")]
    scheme: &'static str,
    #[serde(rename = "__metrics_path__")]
    path: String,
    machine_id: &'a MachineId,
    node_id: &'a NodeId,
    #[serde(flatten)]
    owner: &'a Owner,
    role: &'static str,
    exporter: Exporter,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Exporter {
    Dcgm,
    Node,
}

struct Discovery {
    config: DiscoveryConfig,
    store: Store,
}

pub async fn listen(mesh: &mut Mesh, config: DiscoveryConfig, store: Store) -> anyhow::Result<()> {
    let address = config.listen;
    let tls = Acceptor::new(mesh.credentials(), mesh.roots(), ClientCertificate::Required)?;
    let discovery = Arc::new(Discovery { config, store });
    let router = Router::new().route("/targets", get(list)).with_state(discovery);
    mesh.listen_https("discovery.listen", address, tls, router).await
}

async fn list(
    State(discovery): State<Arc<Discovery>>,
    Extension(peer): Extension<Peer>,
) -> Response {
    let Discovery { config, store } = &*discovery;
    if !peer.is_among(&config.clients) {
        let cause = "the certificate is not that of a client in `discovery.clients`\n";
        return (StatusCode::FORBIDDEN, cause).into_response();
    }
    let nodes = match store.installed_nodes().await {
        Ok(nodes) => nodes,
        // On an error Prometheus keeps the targets that it has.
        Err(error) => {
            tracing::warn!(error = domain::chain(&error), "cannot list the scrape targets");
            return (StatusCode::SERVICE_UNAVAILABLE, "cannot read the nodes\n").into_response();
        }
    };
    let (mut targets, mut left_out) = (Vec::new(), Vec::new());
    for node in &nodes {
        match config.targets(node) {
            Some(own) => targets.extend(own),
            None => left_out.push(&node.machine_id),
        }
    }
    if let Some(first) = left_out.first() {
        let count = left_out.len();
        tracing::warn!(count, %first, "machines without an address in `discovery.subnet` are not scraped");
    }
    Json(targets).into_response()
}
