//! Requests for what belongs to another tenant, or to another project of the same one.

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::{Workload, nodes::ALLOCATE};
use crate::{
    audit::{
        journal::{Probe, Reply},
        views::NodeState,
    },
    torture::portal::{Request, Token},
};

const UNUSED_ID: &str = "01900000-0000-7000-8000-000000000000";

#[derive(Clone, Copy, strum::EnumIter)]
enum Route {
    ReadNode,
    ReleaseNode,
    ListNodes,
    Order,
    ReadUsage,
    ExportUsage,
    ReadTenant,
    ReadQuota,
    ReadNetwork,
    ReadDirectory,
}

/// The ids that a request may name.
struct Target<'a> {
    tenant: &'a str,
    project: &'a str,
    node: &'a str,
    network: &'a str,
}

impl Route {
    /// Whether all projects of a tenant share what it shows.
    fn is_tenant_wide(self) -> bool {
        matches!(self, Self::ReadTenant | Self::ReadQuota | Self::ReadNetwork | Self::ReadDirectory)
    }

    fn aim<'a>(self, token: &'a Token, target: &Target<'_>) -> Request<'a> {
        let Target { tenant, project, node, network } = target;
        let owner = format!("tenant_id={tenant}&project_id={project}");
        match self {
            Self::ReadNode => token.get(format!("/api/baremetal-manager/{node}/status")),
            Self::ReleaseNode => {
                token.post(format!("/api/baremetal-manager/{node}/release"), &json!({}))
            }
            Self::ListNodes => token.get(format!("/api/baremetal-manager/nodes?{owner}")),
            Self::Order => {
                let body = json!({
                    "flavor": "h100-8", "os_image": "ubuntu-24.04",
                    "tenant_id": tenant, "project_id": project,
                });
                token.post(ALLOCATE, &body)
            }
            Self::ReadUsage => token.get(format!("/api/metering/usage?{owner}")),
            Self::ExportUsage => token.get(format!("/api/metering/export/csv?{owner}")),
            Self::ReadTenant => token.get(format!("/api/tenants/{tenant}")),
            Self::ReadQuota => token.get(format!("/api/metering/quota/{tenant}")),
            Self::ReadNetwork => token.get(format!("/api/network-manager/networks/{network}")),
            Self::ReadDirectory => token.get(format!("/api/storage/tenant/{tenant}")),
        }
    }
}

impl Workload {
    pub(super) async fn probe(&self, rng: &mut Rng) -> Result<()> {
        let (owner, other) = (self.any_tenant(rng)?, self.any_tenant(rng)?);
        let nodes = self.list(&owner.admin, NodeState::Active).await?;
        let Some(node) = rng.choice(&nodes) else { return Ok(()) };
        let outsider = other.anyone(rng);
        if outsider.scope.covers(node) {
            return Ok(());
        }

        let is_neighbour = other.id == owner.id;
        let real = Target {
            tenant: &node.tenant_id.0,
            project: &node.project_id.0,
            node: &node.node_id.0,
            network: &node.network_id.0,
        };
        let tenant = if is_neighbour { real.tenant } else { "no-such-tenant" };
        let decoy =
            Target { tenant, project: "no-such-project", node: UNUSED_ID, network: UNUSED_ID };
        let routes = Route::iter().filter(|route| !(is_neighbour && route.is_tenant_wide()));
        for route in rng.choose_multiple(routes, 3) {
            let [at_real, at_decoy] = [&real, &decoy].map(|it| route.aim(&outsider.token, it));
            let request = format!("{at_real} by {:?}", outsider.scope);
            let (real, decoy) =
                tokio::join!(self.ask(&at_real, &real), self.ask(&at_decoy, &decoy));
            self.portal.journal.lock().probes.push(Probe { request, real, decoy });
        }
        Ok(())
    }

    async fn ask(&self, request: &Request<'_>, target: &Target<'_>) -> Reply {
        let answer = self.portal.insist(request).await.answer;
        let mut body = answer.text.parse().unwrap_or(Value::String(answer.text));
        if let Some(problem) = body.as_object_mut() {
            problem.remove("correlation_id");
        }
        let ids = [target.tenant, target.project, target.node, target.network];
        let body = ids.into_iter().fold(body.to_string(), |body, id| body.replace(id, "ID"));
        Reply { status: answer.status, body }
    }
}
