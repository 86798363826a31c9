use domain::{Error, Grant, NodeId, Owner, Result, Scope, page::Page, parse};
use mesh::{Reply, UserCall};
use proto::orchestrator::v1::{self as api, cluster_service_server::ClusterService};
use strum::VariantArray;
use tonic::{Request, Response};

use super::{Api, wish};
use crate::model::{AddonName, Cluster, Ending, Scale, Upgrade};
use proto::common::v1::OverdueList;
use reconcile::Overdue;

#[tonic::async_trait]
impl ClusterService for Api {
    async fn create_cluster(
        &self,
        request: Request<api::CreateClusterRequest>,
    ) -> Reply<api::Cluster> {
        let (UserCall { grant, repeat_key }, request) = UserCall::split(request)?;
        let owner = grant.project(&request.tenant_id, &request.project_id)?;
        grant.require(wish::kind(request.kind()).permission(), &owner)?;
        // A repeat gets its first answer even if the request would no longer be valid.
        if let Some(first) = self.replay::<api::Cluster>(repeat_key.as_ref()).await? {
            let is_implied = repeat_key.as_ref().is_some_and(|key| key.implied);
            if !is_implied
                || self.cluster(&grant.scope, &first.reply.cluster_id).await?.resource.live
            {
                return Ok(first.into_response());
            }
            first.forget(&self.store().db).await?;
        }
        check_active(&grant, &owner)?;
        Ok(self.admit(self.plan(owner, request).await?, repeat_key).await?)
    }

    async fn register_cluster(
        &self,
        request: Request<api::RegisterClusterRequest>,
    ) -> Reply<api::RegisteredCluster> {
        let (UserCall { grant, repeat_key }, request) = UserCall::split(request)?;
        let owner = grant.project(&request.tenant_id, &request.project_id)?;
        if let Some(first) = self.replay(repeat_key.as_ref()).await? {
            return Ok(first.into_response());
        }
        check_active(&grant, &owner)?;
        Ok(self.admit(self.adoption(owner, &request)?, repeat_key).await?)
    }

    async fn get_cluster(&self, request: Request<api::GetClusterRequest>) -> Reply<api::Cluster> {
        let (call, request) = UserCall::split(request)?;
        let record = self.cluster(&call.grant.scope, &request.cluster_id).await?;
        let Cluster { id, roster, .. } = &record.resource;
        let (seen, leases) = tokio::join!(
            self.store().observation(id),
            self.site.peers.leases(id, roster.node_ids())
        );
        Ok(Response::new(Cluster::view(&record, &seen?, leases?)))
    }

    async fn list_overdue_cluster_work(
        &self,
        _: Request<api::ListOverdueClusterWorkRequest>,
    ) -> Reply<OverdueList> {
        let mut overdue = Overdue::default();
        overdue.add(&self.store().clusters).await?;
        overdue.add(&self.store().chores).await?;
        overdue.add(&self.store().apps.instances).await?;
        Ok(Response::new(overdue.finish()))
    }

    async fn list_clusters(
        &self,
        request: Request<api::ListClustersRequest>,
    ) -> Reply<api::ListClustersResponse> {
        let (call, request) = UserCall::split(request)?;
        let scope = call.grant.within(&request.tenant_id, &request.project_id)?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let (found, next_page_token) =
            page.finish(self.store().list_clusters(&scope, &page).await?, |it| it.id().to_owned());
        let mut seen =
            self.store().observations_of(&Vec::from_iter(found.iter().map(|it| it.id()))).await?;
        let items = found.iter().map(|record| api::Cluster {
            members: Vec::new(),
            ..Cluster::view(
                record,
                &seen.remove(&record.resource.id).unwrap_or_default(),
                Vec::new(),
            )
        });
        Ok(Response::new(api::ListClustersResponse { items: items.collect(), next_page_token }))
    }

    async fn delete_cluster(
        &self,
        request: Request<api::DeleteClusterRequest>,
    ) -> Reply<api::Cluster> {
        let (call, request) = UserCall::split(request)?;
        let cluster = self.managed(&call.grant, &request.cluster_id).await?;
        let drain_time =
            wish::drain_seconds(request.drain_seconds, self.site.config.deadlines.teardown)?;
        let delete = |cluster: &mut Cluster| {
            if cluster.live || request.drain_seconds.is_some() {
                cluster.end(Ending::Deleted, drain_time);
            }
            Ok(())
        };
        Ok(self.commit(&cluster, call.repeat_key.as_ref(), delete).await?)
    }

    async fn scale_cluster(
        &self,
        request: Request<api::ScaleClusterRequest>,
    ) -> Reply<api::Cluster> {
        let (call, request) = UserCall::split(request)?;
        let cluster = self.managed(&call.grant, &request.cluster_id).await?;
        if request.worker_count.is_none() && request.remove_node_ids.is_empty() {
            return Err(Error::invalid(
                "worker_count",
                "is required, unless `remove_node_ids` names a worker",
            )
            .into());
        }
        let scale = Scale {
            count: request.worker_count.map(|count| wish::worker_count(count, 0)).transpose()?,
            remove: request
                .remove_node_ids
                .iter()
                .map(|id| parse("remove_node_ids", id))
                .collect::<Result<_>>()?,
            drain: self.drain(&cluster, request.drain_seconds, request.force)?,
            pool: Some(request.pool).filter(|name| !name.is_empty()),
        };
        Ok(self.reshape(&cluster.id, call.repeat_key, |it, seen| it.scaled(&scale, seen)).await?)
    }

    async fn add_pool(&self, request: Request<api::AddPoolRequest>) -> Reply<api::Cluster> {
        let (call, request) = UserCall::split(request)?;
        let cluster = self.managed(&call.grant, &request.cluster_id).await?;
        let pool = self.pool(&cluster, request).await?;
        Ok(self.reshape(&cluster.id, call.repeat_key, |it, _| it.with_pool(&pool)).await?)
    }

    async fn remove_pool(&self, request: Request<api::RemovePoolRequest>) -> Reply<api::Cluster> {
        let (call, request) = UserCall::split(request)?;
        let cluster = self.managed(&call.grant, &request.cluster_id).await?;
        let drain = self.drain(&cluster, request.drain_seconds, request.force)?;
        Ok(self
            .reshape(&cluster.id, call.repeat_key, |it, seen| {
                it.without_pool(&request.name, drain, seen)
            })
            .await?)
    }

    async fn replace_member(
        &self,
        request: Request<api::ReplaceMemberRequest>,
    ) -> Reply<api::Cluster> {
        let (call, request) = UserCall::split(request)?;
        let cluster = self.managed(&call.grant, &request.cluster_id).await?;
        let node_id: NodeId = parse("node_id", &request.node_id)?;
        if let Some(first) = self.replay(call.repeat_key.as_ref()).await? {
            return Ok(first.into_response());
        }
        self.check_spare(&cluster, &node_id).await?;
        let drain = self.drain(&cluster, request.drain_seconds, request.force)?;
        Ok(self
            .reshape(&cluster.id, call.repeat_key, |it, seen| it.replacing(&node_id, drain, seen))
            .await?)
    }

    async fn set_cluster_auto_replace(
        &self,
        request: Request<api::SetClusterAutoReplaceRequest>,
    ) -> Reply<api::Cluster> {
        let (call, request) = UserCall::split(request)?;
        let cluster = self.managed(&call.grant, &request.cluster_id).await?;
        let set = |cluster: &mut Cluster| {
            cluster.check_live()?;
            cluster.blueprint()?;
            cluster.auto_replace = request.auto_replace();
            Ok(())
        };
        Ok(self.commit(&cluster, call.repeat_key.as_ref(), set).await?)
    }

    async fn upgrade_cluster(
        &self,
        request: Request<api::UpgradeClusterRequest>,
    ) -> Reply<api::Cluster> {
        let (call, request) = UserCall::split(request)?;
        let cluster = self.managed(&call.grant, &request.cluster_id).await?;
        let upgrade = Upgrade {
            to: self.site.config.software.version(&request.kubernetes_version)?,
            max_unavailable: request.max_unavailable.max(1) as usize,
            drain_time: self.drain_time(&cluster, request.drain_seconds, request.force)?,
            force: request.force,
        };
        Ok(self
            .commit(&cluster, call.repeat_key.as_ref(), |it| it.begin_upgrade(upgrade.clone()))
            .await?)
    }

    async fn get_cluster_offer(
        &self,
        _: Request<api::GetClusterOfferRequest>,
    ) -> Reply<api::ClusterOffer> {
        let software = &self.site.config.software;
        Ok(Response::new(api::ClusterOffer {
            kubernetes_versions: software.version_names(),
            charts: AddonName::VARIANTS
                .iter()
                .map(|&it| (it.to_string(), software.chart_version(it)))
                .collect(),
            optional_addons: AddonName::OPTIONAL.map(|it| it.to_string()).into(),
        }))
    }

    async fn delete_all_clusters(
        &self,
        request: Request<api::DeleteAllClustersRequest>,
    ) -> Reply<api::DeleteAllClustersResponse> {
        let request = request.into_inner();
        let tenant_id = parse("tenant_id", &request.tenant_id)?;
        let scope = Scope::named(tenant_id, &request.project_id)?;
        let remaining = self.end_all(&scope, Ending::Deleted).await?.try_into().unwrap_or(u32::MAX);
        Ok(Response::new(api::DeleteAllClustersResponse { remaining }))
    }
}

pub(super) fn check_active(grant: &Grant, Owner { tenant_id, .. }: &Owner) -> Result<()> {
    if grant.tenant(tenant_id.as_str())?.active {
        Ok(())
    } else {
        Err(Error::conflict(format!("tenant {tenant_id} is not ACTIVE")))
    }
}
