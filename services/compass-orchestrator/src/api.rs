//! Handlers validate, and record what is wanted.

mod access;
mod admission;
mod agent;
mod apps;
mod clusters;
mod events;
mod snapshots;
mod sweeps;
mod wish;

use std::sync::Arc;

use domain::{ClusterId, Error, Grant, Result, Scope, parse};
use futures::future::try_join_all;
use mesh::{Grpc, Mesh, Places};
use proto::{
    apps::v1::{
        app_catalog_service_server::AppCatalogServiceServer,
        app_member_service_server::AppMemberServiceServer,
        app_secret_service_server::AppSecretServiceServer,
        artifact_service_server::ArtifactServiceServer,
        ingress_service_server::IngressServiceServer,
        instance_service_server::InstanceServiceServer,
    },
    events::v1::event_service_server::EventServiceServer,
    orchestrator::v1::{
        cluster_access_service_server::ClusterAccessServiceServer,
        cluster_agent_service_server::ClusterAgentServiceServer,
        cluster_service_server::ClusterServiceServer,
        snapshot_service_server::SnapshotServiceServer,
    },
};
use reconcile::Record;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::sweeps::Mailbox;
use crate::{
    model::{Cluster, Ending},
    reconcile::Site,
    store::Store,
};

/// An admission outlives a caller who gives up.
const MAX_ADMISSIONS: usize = 256;
/// Of one cluster: its agent's, its successor's, and those whose end we have not noticed yet.
const MAX_STREAMS: usize = 4;
/// Half of what a MongoDB document holds.
const MAX_REPORT: usize = 8 << 20;

#[derive(Clone)]
pub struct Api {
    site: Arc<Site>,
    admitting: Arc<Semaphore>,
    streams: Places<ClusterId>,
    mailbox: Arc<Mailbox>,
    shutdown: CancellationToken,
}

impl Api {
    pub fn start(mesh: &mut Mesh, site: Arc<Site>) -> Self {
        let mailbox = Arc::new(Mailbox::default());
        mesh.spawn_endless("token orders", Arc::clone(&mailbox).keep_current(site.store.clone()));
        mesh.spawn_endless("silent agents", sweeps::notice_silence(Arc::clone(&site)));
        let (admitting, streams) =
            (Semaphore::new(MAX_ADMISSIONS).into(), Places::new(MAX_STREAMS));
        Self { site, admitting, streams, mailbox, shutdown: mesh.shutdown() }
    }

    pub fn for_agents(&self) -> Grpc {
        Grpc::default().with(
            ClusterAgentServiceServer::new(self.clone()).max_decoding_message_size(MAX_REPORT),
        )
    }

    pub fn for_services(&self) -> Grpc {
        Grpc::default()
            .with(AppCatalogServiceServer::new(self.clone()))
            .with(AppMemberServiceServer::new(self.clone()))
            .with(AppSecretServiceServer::new(self.clone()))
            .with(ArtifactServiceServer::new(self.clone()))
            .with(ClusterAccessServiceServer::new(self.clone()))
            .with(ClusterServiceServer::new(self.clone()))
            .with(EventServiceServer::new(self.clone()))
            .with(IngressServiceServer::new(self.clone()))
            .with(InstanceServiceServer::new(self.clone()))
            .with(SnapshotServiceServer::new(self.clone()))
    }

    fn store(&self) -> &Store {
        &self.site.store
    }

    async fn cluster(&self, scope: &Scope, cluster_id: &str) -> Result<Record<Cluster>> {
        let id: ClusterId = parse("cluster_id", cluster_id)?;
        self.store().cluster(scope, &id).await?.ok_or_else(|| Error::not_found("cluster", id))
    }

    /// A cluster that the caller may change.
    async fn managed(&self, grant: &Grant, cluster_id: &str) -> Result<Cluster> {
        let cluster = self.cluster(&grant.scope, cluster_id).await?.resource;
        grant.require(cluster.kind.permission(), &cluster.owner).map(|()| cluster)
    }

    /// Without a drain. Gives the number of those that had not ended.
    async fn end_all(&self, scope: &Scope, ending: Ending) -> Result<usize> {
        let (clusters, ending) = (&self.store().clusters, &ending);
        let mut unended = self.store().unended_clusters(scope).await?;
        unended.retain(|it| *ending != Ending::Unpaid || !it.resource.is_adopted());
        let end = |id| {
            store::retry(move || async move {
                let Some(record) = clusters.get(id).await? else { return Ok(()) };
                let mut ended = record.resource.clone();
                ended.end(ending.clone(), std::time::Duration::ZERO);
                if ended == record.resource {
                    Ok(())
                } else {
                    clusters.save(record.change(|it| *it = ended)).await
                }
            })
        };
        Ok(try_join_all(unended.iter().map(|it| end(&it.resource.id))).await?.len())
    }
}
