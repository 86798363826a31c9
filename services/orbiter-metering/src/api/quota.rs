use std::collections::BTreeSet;

use domain::{Error, Owner, Result, Scope, TenantId, parse, parse_optional, time};
use mesh::{Reply, UserCall};
use proto::{
    common::v1::QuotaLimits,
    metering::v1::{self as api, quota_service_server::QuotaService},
};
use store::{Database, Transaction, idempotency};
use tonic::{Request, Response};

use super::Api;
use crate::{
    model::{
        closure::{Closing, Closure},
        quota::{Allowance, Change, PerResource, Quota, Reservation, Resource, StorageOrder},
        record,
    },
    store::{accounts, admission, closures, cluster_shares, reservations, storage_orders},
};

#[tonic::async_trait]
impl QuotaService for Api {
    async fn get_quota(&self, request: Request<api::GetQuotaRequest>) -> Reply<api::Quota> {
        let (call, request) = UserCall::split(request)?;
        let quota =
            accounts::quota(self.db.pool(), &call.grant.in_tenant(&request.tenant_id)?).await?;
        Ok(Response::new(view(&request.tenant_id, quota)))
    }

    async fn set_quota(&self, request: Request<api::SetQuotaRequest>) -> Reply<api::Quota> {
        let (call, request) = UserCall::split(request)?;
        let api::SetQuotaRequest { tenant_id, gpus, nodes, vcpus, clusters, storage_gb, unlimited } =
            request;
        let tenant_id = &call.grant.tenant(&tenant_id)?.tenant_id;
        let change =
            Change::new(PerResource([gpus, nodes, vcpus, clusters, storage_gb]), &unlimited)?;
        let set = idempotency::once(&self.db, call.repeat_key.as_ref(), |mut tx| async move {
            accounts::lock_even_if_absent(&mut tx, tenant_id).await?;
            let before = accounts::quota(&mut *tx, &Scope::Tenant(tenant_id.clone())).await?;
            accounts::set_limits(&mut tx, tenant_id, change.apply(before.tenant.limits)).await?;
            if change.touches(Resource::StorageGb) {
                storage_orders::announce(&self.db, &mut tx, tenant_id).await?;
            }
            let quota = admission::announce_levels(&self.db, &mut tx, tenant_id).await?;
            Ok((tx, view(tenant_id.as_str(), quota)))
        });
        Ok(set.await?)
    }

    async fn set_project_quota(
        &self,
        request: Request<api::SetProjectQuotaRequest>,
    ) -> Reply<api::Quota> {
        let (call, request) = UserCall::split(request)?;
        let owner = &call.grant.project(&request.tenant_id, &request.project_id)?;
        let Owner { tenant_id, project_id } = owner;
        let api::SetProjectQuotaRequest { gpus, nodes, vcpus, clusters, storage_gb, .. } = request;
        let change = Change::new(
            PerResource([gpus, nodes, vcpus, clusters, storage_gb]),
            &request.unlimited,
        )?;
        let set = idempotency::once(&self.db, call.repeat_key.as_ref(), |mut tx| async move {
            accounts::lock_even_if_absent(&mut tx, tenant_id).await?;
            if let Some(closed) = closures::find(&mut *tx, tenant_id, Some(project_id)).await? {
                return Err(closed.refusal(owner).into());
            }
            let before = accounts::quota(&mut *tx, &Scope::Tenant(tenant_id.clone())).await?;
            let limits = change
                .apply(before.projects.get(project_id).map(|it| it.limits).unwrap_or_default());
            before.check_part(project_id, limits)?;
            accounts::set_part(&mut tx, owner, limits).await?;
            let quota = admission::announce_levels(&self.db, &mut tx, tenant_id).await?;
            Ok((tx, view(tenant_id.as_str(), quota)))
        });
        Ok(set.await?)
    }

    async fn open_account(
        &self,
        request: Request<api::OpenAccountRequest>,
    ) -> Reply<api::OpenAccountResponse> {
        let request = request.into_inner();
        let tenant_id = tenant(&request.tenant_id)?;
        let timezone = time::parse_zone("timezone", &request.timezone)?;
        let currency = parse("currency", &request.currency)?;
        let QuotaLimits { gpus, nodes, vcpus, clusters, storage_gb } =
            request.limits.unwrap_or_default();
        let limits = PerResource([gpus, nodes, vcpus, clusters, storage_gb]).validated()?;
        let mut tx = self.db.begin().await?;
        accounts::open(&mut *tx, &tenant_id, limits, timezone, currency).await?;
        // The directory was made with these limits, and may have missed an earlier change.
        let quota = accounts::quota(&mut *tx, &Scope::Tenant(tenant_id.clone())).await?;
        if quota.tenant.limits[Resource::StorageGb] != storage_gb {
            storage_orders::announce(&self.db, &mut tx, &tenant_id).await?;
        }
        tx.commit().await?;
        Ok(Response::new(api::OpenAccountResponse {}))
    }

    async fn discard_account(
        &self,
        request: Request<api::DiscardAccountRequest>,
    ) -> Reply<api::DiscardAccountResponse> {
        accounts::discard(self.db.pool(), &tenant(&request.get_ref().tenant_id)?).await?;
        Ok(Response::new(api::DiscardAccountResponse {}))
    }

    async fn close_account(
        &self,
        request: Request<api::CloseAccountRequest>,
    ) -> Reply<api::CloseAccountResponse> {
        let request = request.into_inner();
        let tenant_id = parse("tenant_id", &request.tenant_id)?;
        let project_id = parse_optional("project_id", &request.project_id)?;
        let closing = closing(request.closing())?;
        let Closure { closed, nodes, volumes, clusters } =
            closures::close(&self.db, &tenant_id, project_id.as_ref(), closing).await?;
        let [nodes, volumes, clusters] =
            [nodes, volumes, clusters].map(|it| it.try_into().unwrap_or(u32::MAX));
        Ok(Response::new(api::CloseAccountResponse { closed, nodes, volumes, clusters }))
    }

    async fn reserve(&self, request: Request<api::ReserveRequest>) -> Reply<api::ReserveResponse> {
        reservations::reserve(&self.db, &reservation(request.into_inner())?).await?;
        Ok(Response::new(api::ReserveResponse {}))
    }

    async fn cancel_reservation(
        &self,
        request: Request<api::CancelReservationRequest>,
    ) -> Reply<api::CancelReservationResponse> {
        let request = request.into_inner();
        let tenant_id = tenant(&request.tenant_id)?;
        reservations::cancel(&self.db, &tenant_id, &parse("order_id", &request.order_id)?).await?;
        Ok(Response::new(api::CancelReservationResponse {}))
    }

    async fn return_quota(
        &self,
        request: Request<api::ReturnQuotaRequest>,
    ) -> Reply<api::ReturnQuotaResponse> {
        let request = request.into_inner();
        let tenant_id = tenant(&request.tenant_id)?;
        let node_id = parse("node_id", &request.node_id)?;
        reservations::return_share(&self.db, &tenant_id, &node_id).await?;
        Ok(Response::new(api::ReturnQuotaResponse {}))
    }

    async fn reserve_storage(
        &self,
        request: Request<api::ReserveStorageRequest>,
    ) -> Reply<api::ReserveStorageResponse> {
        storage_orders::reserve(&self.db, &storage_order(request.get_ref())?).await?;
        Ok(Response::new(api::ReserveStorageResponse {}))
    }

    async fn return_storage(
        &self,
        request: Request<api::ReturnStorageRequest>,
    ) -> Reply<api::ReturnStorageResponse> {
        let request = request.into_inner();
        let tenant_id = tenant(&request.tenant_id)?;
        storage_orders::give_back(&self.db, &tenant_id, &parse("order_id", &request.order_id)?)
            .await?;
        Ok(Response::new(api::ReturnStorageResponse {}))
    }

    async fn reserve_cluster(
        &self,
        request: Request<api::ReserveClusterRequest>,
    ) -> Reply<api::ReserveClusterResponse> {
        let api::ReserveClusterRequest { cluster_id, tenant_id, project_id } = request.get_ref();
        let owner =
            Owner { tenant_id: tenant(tenant_id)?, project_id: parse("project_id", project_id)? };
        cluster_shares::reserve(&self.db, &owner, &parse("cluster_id", cluster_id)?).await?;
        Ok(Response::new(api::ReserveClusterResponse {}))
    }

    async fn return_cluster(
        &self,
        request: Request<api::ReturnClusterRequest>,
    ) -> Reply<api::ReturnClusterResponse> {
        let api::ReturnClusterRequest { cluster_id, tenant_id } = request.get_ref();
        cluster_shares::give_back(&self.db, &tenant(tenant_id)?, &parse("cluster_id", cluster_id)?)
            .await?;
        Ok(Response::new(api::ReturnClusterResponse {}))
    }

    async fn get_storage_left(
        &self,
        request: Request<api::GetStorageLeftRequest>,
    ) -> Reply<api::StorageLeft> {
        let tenant_id = tenant(&request.get_ref().tenant_id)?;
        let left = storage_orders::left(self.db.pool(), &tenant_id).await?;
        let (account_open, left) = (left.is_some(), left.unwrap_or_default());
        let [gb, limit_gb] = [left.gb, left.limit_gb].map(|it| it.map(i64::cast_unsigned));
        Ok(Response::new(api::StorageLeft { account_open, gb, limit_gb }))
    }
}

/// For background calls, which may act for whichever tenant they name.
fn tenant(tenant_id: &str) -> Result<TenantId> {
    parse("tenant_id", tenant_id)
}

fn closing(asked: api::Closing) -> Result<Closing> {
    match asked {
        api::Closing::DryRun => Ok(Closing::DryRun),
        api::Closing::IfEmpty => Ok(Closing::IfEmpty),
        api::Closing::Always => Ok(Closing::Always),
        api::Closing::Unspecified => {
            Err(Error::invalid("closing", "must be DRY_RUN, IF_EMPTY or ALWAYS"))
        }
    }
}

fn reservation(request: api::ReserveRequest) -> Result<Reservation> {
    let api::ReserveRequest { node_ids, gpus_per_node, vcpus_per_node, flavor, more, .. } = request;
    let first = api::ReservedNodes { node_ids, gpus_per_node, vcpus_per_node, flavor };
    let (mut groups, mut named) = (Vec::new(), BTreeSet::new());
    for it in [first].into_iter().chain(more) {
        if it.node_ids.is_empty() || !it.node_ids.iter().all(|id| named.insert(id.clone())) {
            return Err(Error::invalid(
                "node_ids",
                "must name at least one node, and each only once",
            ));
        }
        let ids = it.node_ids.iter().map(|id| parse("node_ids", id)).collect::<Result<_>>()?;
        groups.push((
            record::Resource::unordered_node(&it.flavor, it.gpus_per_node, it.vcpus_per_node),
            ids,
        ));
    }
    Ok(Reservation {
        order_id: parse("order_id", &request.order_id)?,
        owner: Owner {
            tenant_id: parse("tenant_id", &request.tenant_id)?,
            project_id: parse("project_id", &request.project_id)?,
        },
        groups,
    })
}

fn storage_order(request: &api::ReserveStorageRequest) -> Result<StorageOrder> {
    let volume = match parse_optional("volume_id", &request.volume_id)? {
        Some(volume_id) => Some((parse("project_id", &request.project_id)?, volume_id)),
        None => None,
    };
    // So that no sum of them overflows.
    let gb = u32::try_from(request.gb);
    Ok(StorageOrder {
        order_id: parse("order_id", &request.order_id)?,
        tenant_id: parse("tenant_id", &request.tenant_id)?,
        volume,
        gb: gb.map_err(|_| Error::invalid("gb", format!("must be at most {}", u32::MAX)))?.into(),
    })
}

fn view(tenant_id: &str, quota: Quota) -> api::Quota {
    let resources = |allowance: Allowance| {
        let standing = |resource: Resource| {
            let (limit, used) = (allowance.limits[resource], allowance.used[resource]);
            (
                resource.to_string(),
                api::QuotaUse { limit, used, level: allowance.level(resource).into() },
            )
        };
        Resource::all().map(standing).collect()
    };
    let projects = quota.projects.into_iter().map(|(project_id, allowance)| api::ProjectQuota {
        project_id: project_id.into(),
        resources: resources(allowance),
    });
    api::Quota {
        tenant_id: tenant_id.into(),
        resources: resources(quota.tenant),
        projects: projects.collect(),
    }
}
