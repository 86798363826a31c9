//! Kubeconfigs, and the agent's manifest.

use std::time::Duration;

use domain::{Error, Result, time};
use mesh::{Reply, UserCall};
use proto::orchestrator::v1::{
    self as api, ClusterAccess, cluster_access_service_server::ClusterAccessService,
};
use store::idempotency;
use tokio::time::{Instant, sleep};
use tonic::{Request, Response};

use super::Api;
use crate::{model::Cluster, store::TokenOrder};

#[tonic::async_trait]
impl ClusterAccessService for Api {
    async fn create_kubeconfig(
        &self,
        request: Request<api::CreateKubeconfigRequest>,
    ) -> Reply<api::Kubeconfig> {
        let (UserCall { grant, repeat_key }, request) = UserCall::split(request)?;
        let cluster = self.cluster(&grant.scope, &request.cluster_id).await?.resource;
        let access =
            match (request.access(), grant.require(cluster.kind.permission(), &cluster.owner)) {
                (ClusterAccess::Admin, Err(refusal)) => return Err(refusal.into()),
                (ClusterAccess::Admin | ClusterAccess::Unspecified, Ok(())) => ClusterAccess::Admin,
                _ => ClusterAccess::Viewer,
            };
        let seconds =
            Some(request.ttl_seconds.unwrap_or(3600)).filter(|it| (600..=28_800).contains(it));
        let seconds =
            seconds.ok_or_else(|| Error::invalid("ttl_seconds", "must be from 600 to 28800"))?;
        cluster.check_live()?;
        let server = cluster
            .server
            .as_ref()
            .filter(|_| cluster.registered)
            .ok_or_else(|| cluster.is("not ACTIVE yet"))?;

        let expires_at =
            Some(proto::time::encode(time::now() + Duration::from_secs(seconds.into())));
        let token = self
            .mint(&TokenOrder::new(cluster.id.clone(), grant.principal, access, seconds))
            .await?;
        let reply = &api::Kubeconfig {
            expires_at,
            ..kubeconfig(&cluster, server.kubeconfig(&cluster.name, &token), access)
        };
        Ok(idempotency::once(&self.store().db, repeat_key.as_ref(), |tx| async {
            Ok((tx, reply.clone()))
        })
        .await?)
    }

    async fn unseal_kubeconfig(
        &self,
        request: Request<api::UnsealKubeconfigRequest>,
    ) -> Reply<api::Kubeconfig> {
        let (call, request) = UserCall::split(request)?;
        let cluster = self.cluster(&call.grant.scope, &request.cluster_id).await?.resource;
        cluster.check_live()?;
        Ok(Response::new(kubeconfig(
            &cluster,
            self.site.admin_kubeconfig(&cluster)?,
            ClusterAccess::Admin,
        )))
    }

    async fn renew_agent_manifest(
        &self,
        request: Request<api::RenewAgentManifestRequest>,
    ) -> Reply<api::AgentManifest> {
        let (call, request) = UserCall::split(request)?;
        let (id, store) = (&self.managed(&call.grant, &request.cluster_id).await?.id, self.store());
        let renew = |mut tx| async move {
            let record = store
                .clusters
                .get_in(&mut tx, id)
                .await?
                .ok_or_else(|| Error::not_found("cluster", id))?;
            record.resource.check_live()?;
            if !record.resource.is_adopted() && !record.resource.registered {
                return Err(record.resource.is("not ACTIVE yet").into());
            }
            let agent = Some(self.site.new_enrollment(&record.resource)?);
            let cluster =
                store.clusters.update(&mut tx, &record, |it| it.agent = agent).await?.resource;
            let (cluster_id, tenant_id) = (id.to_string(), cluster.owner.tenant_id.to_string());
            Ok((
                tx,
                api::AgentManifest {
                    cluster_id,
                    tenant_id,
                    agent_manifest: self.manifest_text(&cluster)?,
                },
            ))
        };
        Ok(idempotency::once(&store.db, call.repeat_key.as_ref(), renew).await?)
    }
}

impl Api {
    /// JSON, which is YAML too.
    pub(super) fn manifest_text(&self, cluster: &Cluster) -> Result<String> {
        let items = self.site.agent_manifest(cluster)?;
        Ok(format!(
            "{:#}\n",
            serde_json::json!({ "apiVersion": "v1", "kind": "List", "items": items })
        ))
    }

    async fn mint(&self, order: &TokenOrder) -> Result<String> {
        let silent = || {
            Error::unavailable(
                "the cluster's agent is silent, so no token can be made; try again, or unseal admin-kubeconfig",
            )
        };
        if !self.store().observation(&order.cluster_id).await?.heard {
            return Err(silent());
        }
        self.store().order_token(order).await?;
        self.mailbox.posted.notify_one();
        let began = Instant::now();
        while began.elapsed() < TokenOrder::PATIENCE {
            sleep(Duration::from_millis(20) + began.elapsed() / 4).await;
            match self.store().take_token(&order.id).await? {
                Some(minted) if minted.error.is_empty() => return Ok(minted.token),
                Some(minted) => {
                    return Err(Error::unavailable(format!(
                        "the cluster made no token: {}",
                        agent::one_line(&minted.error, 300)
                    )));
                }
                None => {}
            }
        }
        Err(silent())
    }
}

fn kubeconfig(cluster: &Cluster, kubeconfig: String, access: ClusterAccess) -> api::Kubeconfig {
    let (cluster_id, tenant_id) = (cluster.id.to_string(), cluster.owner.tenant_id.to_string());
    api::Kubeconfig { cluster_id, tenant_id, kubeconfig, access: access.into(), expires_at: None }
}
