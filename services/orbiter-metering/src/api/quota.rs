use std::collections::BTreeSet;

use domain::{Error, Owner, Result, Scope, TenantId, parse, parse_optional, time};
use mesh::{Reply, UserCall};
use proto::{
    common::v1::QuotaLimits,
    metering::v1::{self as api, quota_service_server::QuotaService},
};
use store::idempotency;
use tonic::{Request, Response};

use super::Api;
use crate::{
    model::{
        closure::{Closing, Closure},
        quota::{Limits, Quota, Reservation},
    },
    store::{accounts, closures, reservations},
};

#[tonic::async_trait]
impl QuotaService for Api {
    async fn get_quota(&self, request: Request<api::GetQuotaRequest>) -> Reply<api::Quota> {
        let (call, request) = UserCall::split(request)?;
        let tenant_id = &call.grant.tenant(&request.tenant_id)?.tenant_id;
        let quota = accounts::quota(self.db.pool(), &Scope::Tenant(tenant_id.clone())).await?;
        Ok(Response::new(view(tenant_id, quota)))
    }

    async fn set_quota(&self, request: Request<api::SetQuotaRequest>) -> Reply<api::Quota> {
        let (call, request) = UserCall::split(request)?;
        let api::SetQuotaRequest { tenant_id, gpus, nodes, vcpus, clusters, storage_gb } = request;
        let tenant_id = &call.grant.tenant(&tenant_id)?.tenant_id;
        let scope = &Scope::Tenant(tenant_id.clone());
        let limits = Limits { gpus, nodes, vcpus, clusters, storage_gb }.validated()?;

        let set = idempotency::once(&self.db, call.repeat_key.as_ref(), |mut tx| async move {
            accounts::set_limits(&mut tx, scope, limits).await?;
            let quota = accounts::quota(&mut *tx, scope).await?;
            Ok((tx, view(tenant_id, quota)))
        });
        Ok(set.await?)
    }

    async fn open_account(
        &self,
        request: Request<api::OpenAccountRequest>,
    ) -> Reply<api::OpenAccountResponse> {
        let request = request.into_inner();
        let scope = tenant_scope(&request.tenant_id)?;
        let timezone = time::parse_zone("timezone", &request.timezone)?;
        let currency = parse("currency", &request.currency)?;
        let QuotaLimits { gpus, nodes, vcpus, clusters, storage_gb } =
            request.limits.unwrap_or_default();
        let limits = Limits { gpus, nodes, vcpus, clusters, storage_gb }.validated()?;
        accounts::open(self.db.pool(), &scope, limits, timezone, currency).await?;
        Ok(Response::new(api::OpenAccountResponse {}))
    }

    async fn discard_account(
        &self,
        request: Request<api::DiscardAccountRequest>,
    ) -> Reply<api::DiscardAccountResponse> {
        accounts::discard(self.db.pool(), &tenant_scope(&request.get_ref().tenant_id)?).await?;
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
        let Closure { closed, nodes } =
            closures::close(&self.db, &tenant_id, project_id.as_ref(), closing).await?;
        let nodes = nodes.try_into().unwrap_or(u32::MAX);
        Ok(Response::new(api::CloseAccountResponse { closed, nodes }))
    }

    async fn reserve(&self, request: Request<api::ReserveRequest>) -> Reply<api::ReserveResponse> {
        reservations::reserve(&self.db, &reservation(request.get_ref())?).await?;
        Ok(Response::new(api::ReserveResponse {}))
    }

    async fn cancel_reservation(
        &self,
        request: Request<api::CancelReservationRequest>,
    ) -> Reply<api::CancelReservationResponse> {
        let request = request.into_inner();
        let scope = tenant_scope(&request.tenant_id)?;
        reservations::cancel(&self.db, &scope, &parse("order_id", &request.order_id)?).await?;
        Ok(Response::new(api::CancelReservationResponse {}))
    }

    async fn return_quota(
        &self,
        request: Request<api::ReturnQuotaRequest>,
    ) -> Reply<api::ReturnQuotaResponse> {
        let request = request.into_inner();
        let scope = tenant_scope(&request.tenant_id)?;
        let node_id = parse("node_id", &request.node_id)?;
        reservations::return_share(self.db.pool(), &scope, &node_id).await?;
        Ok(Response::new(api::ReturnQuotaResponse {}))
    }
}

/// For background calls, which may act for whichever tenant they name.
fn tenant_scope(tenant_id: &str) -> Result<Scope> {
    parse("tenant_id", tenant_id).map(Scope::Tenant)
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

fn reservation(request: &api::ReserveRequest) -> Result<Reservation> {
    let node_ids: BTreeSet<_> =
        request.node_ids.iter().map(|id| parse("node_ids", id)).collect::<Result<_>>()?;
    if node_ids.is_empty() || node_ids.len() != request.node_ids.len() {
        return Err(Error::invalid("node_ids", "must name at least one node, and each only once"));
    }
    Ok(Reservation {
        order_id: parse("order_id", &request.order_id)?,
        owner: Owner {
            tenant_id: parse("tenant_id", &request.tenant_id)?,
            project_id: parse("project_id", &request.project_id)?,
        },
        node_ids: node_ids.into_iter().collect(),
        gpus_per_node: request.gpus_per_node,
        vcpus_per_node: request.vcpus_per_node,
    })
}

fn view(tenant_id: &TenantId, quota: Quota) -> api::Quota {
    let resources = quota.standings().map(|standing| {
        let level = standing.level().into();
        let used = api::QuotaUse { limit: standing.limit, used: standing.used, level };
        (standing.resource.to_owned(), used)
    });
    api::Quota { tenant_id: tenant_id.to_string(), resources: resources.collect() }
}
