//! The calls that the edge makes for a user.

use devstack::testing::eventually;
use domain::{Authority, Passport, Permission, Result, Role, TenantFacts, time::Tz};
use mesh::UserCall;
use proto::{
    common::v1::SetupState,
    network::v1::{network_service_server::NetworkService, vpc_service_server::VpcService, *},
};
use tonic::Request;

use crate::site::Site;

pub struct User<'a> {
    site: &'a Site,
    tenant: String,
    call: UserCall,
}

impl Site {
    pub fn admin(&self, tenant: &str) -> User<'_> {
        let roles = [Role::TenantAdministrator].into();
        self.user(tenant, Authority { roles, ..Default::default() })
    }

    pub fn project_admin(&self, tenant: &str, project: &str) -> User<'_> {
        let projects = [(project.parse().unwrap(), [Role::CellAdministrator].into())].into();
        self.user(tenant, Authority { projects, ..Default::default() })
    }

    fn user(&self, tenant: &str, authority: Authority) -> User<'_> {
        let named = TenantFacts {
            tenant_id: tenant.parse().unwrap(),
            active: true,
            timezone: Tz::UTC,
            project_id: None,
            project_deleted: false,
        };
        let authority = Authority { tenant_id: Some(named.tenant_id.clone()), ..authority };
        let grant = Passport::unsigned(authority, Some(named)).grant(Permission::NetworksManage);
        let call = UserCall { grant: grant.unwrap(), repeat_key: None };
        User { site: self, tenant: tenant.into(), call }
    }

    /// A new tenant whose default network is linked to the VPC `vpc`.
    pub async fn linked(&self, tenant: &str, cidr: &str) -> Network {
        self.create(tenant).await;
        self.admin(tenant).link("vpc", cidr).await
    }

    pub async fn pools(&self) -> ListPoolsResponse {
        self.api.list_pools(Request::new(ListPoolsRequest {})).await.unwrap().into_inner()
    }
}

impl User<'_> {
    pub async fn send(&self, request: CreateVpcRequest) -> Result<Network> {
        Ok(self.site.api.create_vpc(self.call.clone().join(request)).await?.into_inner())
    }

    pub fn order(&self, vpc_id: &str, cidr: &str) -> CreateVpcRequest {
        let (tenant_id, vpc_id, cidr) = (self.tenant.clone(), vpc_id.into(), cidr.into());
        CreateVpcRequest { tenant_id, vpc_id, cidr, ..Default::default() }
    }

    pub async fn ask(&self, vpc_id: &str, cidr: &str) -> Result<Network> {
        self.send(self.order(vpc_id, cidr)).await
    }

    pub async fn link(&self, vpc_id: &str, cidr: &str) -> Network {
        self.in_force(&self.ask(vpc_id, cidr).await.unwrap()).await
    }

    pub async fn get(&self, network: &Network) -> Result<Network> {
        let request = GetNetworkRequest { network_id: network.network_id.clone() };
        Ok(self.site.api.get_network(self.call.clone().join(request)).await?.into_inner())
    }

    /// Reads two at a time, so that paging is used.
    pub async fn list(&self) -> Vec<Network> {
        let (mut all, mut page_token) = (Vec::new(), String::new());
        loop {
            let request = ListNetworksRequest { page_size: 2, page_token, ..Default::default() };
            let page = self.site.api.list_networks(self.call.clone().join(request)).await;
            let page = page.unwrap().into_inner();
            all.extend(page.items);
            page_token = page.next_page_token;
            if page_token.is_empty() {
                return all;
            }
        }
    }

    pub async fn ask_to_delete(&self, network: &Network) -> Result<Network> {
        let request = DeleteNetworkRequest { network_id: network.network_id.clone() };
        Ok(self.site.api.delete_network(self.call.clone().join(request)).await?.into_inner())
    }

    pub async fn delete(&self, network: &Network) -> Network {
        self.ask_to_delete(network).await.unwrap();
        let is_gone = |it: &Network| it.state() != SetupState::Deleting && it.vpc_id.is_empty();
        self.until(network, "the deletion", is_gone).await
    }

    pub async fn set(
        &self,
        network: &Network,
        rules: &[FirewallRule],
        egress_nat: Option<bool>,
    ) -> Result<Network> {
        let (network_id, rules) = (network.network_id.clone(), rules.to_vec());
        let request = SetFirewallRequest { network_id, rules, egress_nat };
        Ok(self.site.api.set_firewall(self.call.clone().join(request)).await?.into_inner())
    }

    pub async fn apply(&self, network: &Network, rules: &[FirewallRule], nat: Option<bool>) {
        self.in_force(&self.set(network, rules, nat).await.unwrap()).await;
    }

    pub async fn in_force(&self, network: &Network) -> Network {
        let holds = |it: &Network| {
            it.state() == SetupState::Active
                && it.firewall.as_ref().is_none_or(|it| it.state() == SetupState::Active)
        };
        self.until(network, "the link", holds).await
    }

    /// Waits until the link says that it waits for something containing `reason`.
    pub async fn held_up_by(&self, network: &Network, reason: &str) -> Network {
        let holds = |it: &Network| it.firewall.as_ref().unwrap().reason.contains(reason);
        self.until(network, reason, holds).await
    }

    pub async fn until(
        &self,
        network: &Network,
        what: &str,
        holds: impl Fn(&Network) -> bool,
    ) -> Network {
        eventually(what, || async { Some(self.get(network).await.unwrap()).filter(&holds) }).await
    }
}

/// For TCP, if it has ports.
pub fn rule(
    action: RuleAction,
    direction: RuleDirection,
    remote: &str,
    ports: &str,
) -> FirewallRule {
    let protocol = if ports.is_empty() { RuleProtocol::Any } else { RuleProtocol::Tcp };
    FirewallRule {
        action: action.into(),
        direction: direction.into(),
        protocol: protocol.into(),
        ports: ports.into(),
        remote: remote.into(),
        description: String::new(),
    }
}
