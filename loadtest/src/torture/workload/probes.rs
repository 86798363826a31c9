//! Requests for what belongs to another tenant, or to another project of the same one.

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::{Workload, nodes::ALLOCATE, storage::VOLUMES};
use crate::{
    audit::{
        apps::INSTANCES,
        clusters::CLUSTERS,
        ids::{ClusterId, InstanceId},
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
    RebootNode,
    ReportNode,
    ReadBootLog,
    ReadErasures,
    GetTicket,
    ListNodes,
    Order,
    ReadUsage,
    ExportUsage,
    ReadTenant,
    ReadQuota,
    ReadLedger,
    ReadNetwork,
    ReadDirectory,
    ReadReport,
    OpenFirewall,
    ReadMounts,
    ReadVolume,
    GrantVolume,
    DeleteVolume,
}

/// The ids that a request may name.
struct Target<'a> {
    tenant: &'a str,
    project: &'a str,
    node: &'a str,
    network: &'a str,
    volume: &'a str,
}

impl Route {
    /// Whether all projects of a tenant share what it shows.
    fn is_tenant_wide(self) -> bool {
        use Route::*;
        matches!(
            self,
            ReadTenant
                | ReadQuota
                | ReadLedger
                | ReadNetwork
                | ReadDirectory
                | ReadReport
                | OpenFirewall
        )
    }

    fn aim<'a>(self, token: &'a Token, target: &Target<'_>) -> Request<'a> {
        let Target { tenant, project, node, network, volume } = target;
        let owner = format!("tenant_id={tenant}&project_id={project}");
        match self {
            Self::ReadNode => token.get(format!("/api/baremetal-manager/{node}/status")),
            Self::ReleaseNode => {
                token.post(format!("/api/baremetal-manager/{node}/release"), &json!({}))
            }
            Self::RebootNode => {
                token.post(format!("/api/baremetal-manager/{node}/reboot"), &json!({}))
            }
            Self::ReportNode => token
                .post(format!("/api/baremetal-manager/{node}/report"), &json!({"reason": "mine"})),
            Self::ReadBootLog => token.get(format!("/api/baremetal-manager/{node}/boot-log")),
            Self::ReadErasures => token.get(format!("/api/baremetal-manager/{node}/erasures")),
            Self::GetTicket => {
                token.post(format!("/api/baremetal-manager/{node}/terminal"), &json!({}))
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
            Self::ReadLedger => token.get(format!("/api/metering/ledger/{tenant}")),
            Self::ReadNetwork => token.get(format!("/api/network-manager/networks/{network}")),
            Self::ReadDirectory => token.get(format!("/api/storage/tenant/{tenant}")),
            Self::ReadReport => token.get(format!("/api/tenants/{tenant}/isolation")),
            Self::OpenFirewall => token.put(
                format!("/api/network-manager/networks/{network}/firewall"),
                &json!({"egress_nat": true}),
            ),
            Self::ReadMounts => token.get(format!("/api/baremetal-manager/{node}/mounts")),
            Self::ReadVolume => token.get(format!("{VOLUMES}/{volume}")),
            Self::GrantVolume => token.post(
                format!("{VOLUMES}/{volume}/grants"),
                &json!({"grantee_project_id": "other", "access": "READ_WRITE"}),
            ),
            Self::DeleteVolume => token.delete(format!("{VOLUMES}/{volume}")),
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
        // A neighbour may be granted any volume at any moment.
        let volumes = if is_neighbour { Vec::new() } else { self.volumes(&owner.admin).await? };
        let real = Target {
            tenant: &node.tenant_id.0,
            project: &node.project_id.0,
            node: &node.node_id.0,
            network: &node.network_id.0,
            volume: volumes.first().map_or(UNUSED_ID, |volume| &volume.volume_id.0),
        };
        let tenant = if is_neighbour { real.tenant } else { "no-such-tenant" };
        let decoy = Target {
            tenant,
            project: "no-such-project",
            node: UNUSED_ID,
            network: UNUSED_ID,
            volume: UNUSED_ID,
        };
        let routes = Route::iter().filter(|route| !(is_neighbour && route.is_tenant_wide()));
        let [real_ids, decoy_ids] =
            [&real, &decoy].map(|it| [it.tenant, it.project, it.node, it.network, it.volume]);
        for route in rng.choose_multiple(routes, 3) {
            let [at_real, at_decoy] = [&real, &decoy].map(|it| route.aim(&outsider.token, it));
            let request = format!("{at_real} by {:?}", outsider.scope);
            let (real, decoy) =
                tokio::join!(self.ask(&at_real, &real_ids), self.ask(&at_decoy, &decoy_ids));
            self.portal.journal.lock().probes.push(Probe { request, real, decoy });
        }
        Ok(())
    }

    pub(super) async fn probe_cluster(&self, id: &ClusterId, rng: &mut Rng) -> Result<()> {
        self.probe_item(CLUSTERS, &id.0, ["kubeconfig", "admin-kubeconfig"], rng).await
    }

    pub(super) async fn probe_instance(&self, id: &InstanceId, rng: &mut Rng) -> Result<()> {
        self.probe_item(INSTANCES, &id.0, ["stop", "upgrade"], rng).await
    }

    async fn probe_item(
        &self,
        collection: &str,
        id: &str,
        actions: [&str; 2],
        rng: &mut Rng,
    ) -> Result<()> {
        let (outsider, route) = (self.any_tenant(rng)?, rng.usize(..4));
        let (token, ids) = (&outsider.admin.token, [id, UNUSED_ID]);
        let [at_real, at_decoy] = ids.map(|id| match route {
            0 | 1 => token.post(format!("{collection}/{id}/{}", actions[route]), &json!({})),
            2 => token.get(format!("{collection}/{id}")),
            _ => token.delete(format!("{collection}/{id}")),
        });
        let (real, decoy) = tokio::join!(self.ask(&at_real, &ids), self.ask(&at_decoy, &ids));
        self.portal.journal.lock().probes.push(Probe {
            request: format!("{at_real} by {}", outsider.id),
            real,
            decoy,
        });
        Ok(())
    }

    /// The reply shows each of `ids` alike.
    async fn ask(&self, request: &Request<'_>, ids: &[&str]) -> Reply {
        let answer = self.portal.insist(request).await.answer;
        let mut body = answer.text.parse().unwrap_or(Value::String(answer.text));
        if let Some(problem) = body.as_object_mut() {
            problem.remove("correlation_id");
        }

        let body = ids.iter().fold(body.to_string(), |body, id| body.replace(id, "ID"));
        Reply { status: answer.status, body }
    }
}
