use domain::{Error, NetworkId, Result};
use mesh::{Reply, UserCall};
use proto::network::v1::{self as wire, vpc_service_server::VpcService};
use store::{Database, Transaction, idempotency};
use tonic::{Request, Response};

use super::{Api, view, wish};
use crate::{
    model::{Link, Network, Policy, Vpc},
    store::{Level, SpareState},
};
use proto::common::v1::OverdueList;
use reconcile::Overdue;

impl Api {
    /// `None` on a site without a firewall.
    fn policy(&self, policy: Policy) -> Result<Option<Policy>> {
        let config = self.devices.panos.as_ref().map(|panos| &panos.config);
        if policy.egress_nat && config.is_none_or(|config| config.egress.is_none()) {
            return Err(Error::conflict("this site offers no egress NAT"));
        }
        Ok(config.map(|_| policy))
    }

    fn set_policy(&self, network: &mut Network, request: &wire::SetFirewallRequest) -> Result<()> {
        let id = &network.id;
        let link = network.link.as_mut().filter(|link| !link.ending);
        let link =
            link.ok_or_else(|| Error::conflict(format!("network {id} is linked to no VPC")))?;
        let had_nat = link.policy.as_ref().is_some_and(|policy| policy.egress_nat);
        let rules = wish::rules(&request.rules, link.vpc.cidr)?;
        let policy =
            self.policy(Policy { egress_nat: request.egress_nat.unwrap_or(had_nat), rules })?;
        link.set_policy(policy.ok_or_else(|| Error::conflict("this site has no firewall"))?);
        Ok(())
    }
}

#[tonic::async_trait]
impl VpcService for Api {
    async fn create_vpc(&self, request: Request<wire::CreateVpcRequest>) -> Reply<wire::Network> {
        let (call, request) = UserCall::split(request)?;
        let tenant_id = &call.grant.tenant(&request.tenant_id)?.tenant_id;
        let owner = Some(&request.project_id).filter(|id| !id.is_empty());
        let owner = owner.map(|id| call.grant.project(&request.tenant_id, id)).transpose()?;
        let vpc = Vpc {
            project_id: owner.map(|owner| owner.project_id),
            id: domain::parse("vpc_id", &request.vpc_id)?,
            cidr: wish::vpc_cidr(&request.cidr)?,
        };
        let policy = self.policy(Policy { egress_nat: request.egress_nat, rules: Vec::new() })?;
        let link = &Link::new(vpc, &call.grant.scope, policy);

        let work = |mut tx| async move {
            let record = self.store.link_vpc(&mut tx, &self.stock, tenant_id, link).await?;
            Ok((tx, view::network(&record)))
        };
        Ok(idempotency::once(self.store.networks.db(), call.repeat_key.as_ref(), work).await?)
    }

    async fn delete_network(
        &self,
        request: Request<wire::DeleteNetworkRequest>,
    ) -> Reply<wire::Network> {
        let (call, request) = UserCall::split(request)?;
        let id: NetworkId = domain::parse("network_id", &request.network_id)?;
        let record = store::retry(|| async {
            let mut tx = self.store.networks.db().begin().await?;
            let record = self.store.delete_network(&mut tx, &call.grant.scope, &id).await?;
            tx.commit().await.map(|()| record)
        });
        Ok(Response::new(view::network(&record.await?)))
    }

    async fn set_firewall(
        &self,
        request: Request<wire::SetFirewallRequest>,
    ) -> Reply<wire::Network> {
        let (call, request) = UserCall::split(request)?;
        let id: NetworkId = domain::parse("network_id", &request.network_id)?;
        let record = store::retry(|| async {
            let mut tx = self.store.networks.db().begin().await?;
            let change = |network: &mut Network| self.set_policy(network, &request);
            let record = self.store.change_own(&mut tx, &call.grant.scope, &id, change).await?;
            tx.commit().await.map(|()| record)
        });
        Ok(Response::new(view::network(&record.await?)))
    }

    async fn list_overdue_network_work(
        &self,
        _: Request<wire::ListOverdueNetworkWorkRequest>,
    ) -> Reply<OverdueList> {
        let mut overdue = Overdue::default();
        overdue.add(&self.store.networks).await?;
        overdue.add(&self.store.machines).await?;
        Ok(Response::new(overdue.finish()))
    }

    async fn list_pools(
        &self,
        _: Request<wire::ListPoolsRequest>,
    ) -> Reply<wire::ListPoolsResponse> {
        let (levels, spares) =
            tokio::try_join!(self.store.levels(&self.stock), self.store.spares())?;
        let count = |state| spares.iter().filter(|spare| spare.state == state).count() as u64;
        let fitting = levels.iter().filter_map(|it| it.free().checked_div(it.per_network)).min();
        let pool = |level: &Level| wire::Pool {
            name: level.name.clone(),
            size: level.size,
            used: level.used,
            free: level.free(),
        };
        Ok(Response::new(wire::ListPoolsResponse {
            items: levels.iter().map(pool).collect(),
            next_page_token: String::new(),
            networks_left: fitting.unwrap_or_default()
                + count(SpareState::Ready)
                + count(SpareState::Creating),
            warm_vrfs: count(SpareState::Ready),
        }))
    }
}
