//! What tenants themselves ask of their networks. Each function leaves the commit to its caller.

use domain::{Code, Error, NetworkId, Scope, TenantId};
use reconcile::Record;
use store::{Result, mongo::Tx};

use super::{Stock, Store, pools};
use crate::model::{Ending, Link, Network, Phase, Vpc, overlap};

impl Store {
    /// Gives the link to the tenant's default network if that has none and may be shared, or else to
    /// a new one.
    pub async fn link_vpc(
        &self,
        tx: &mut Tx,
        stock: &Stock,
        tenant_id: &TenantId,
        link: &Link,
    ) -> Result<Record<Network>> {
        let mut networks = self.networks_in(tx, tenant_id).await?;
        networks.retain(|it| it.resource.plan.is_some());
        let holds_it =
            |it: &&Record<Network>| link_of(it).is_some_and(|it| it.vpc.id == link.vpc.id);
        if let Some(known) = networks.iter().find(holds_it) {
            return Ok(require_repeat(known, link).map(|()| known.clone())?);
        }
        let is_default = |it: &Network| it.is_default && it.phase == Phase::Active;
        let Some(default) = networks.iter().find(|it| is_default(&it.resource)) else {
            return Err(Error::conflict(format!("tenant {tenant_id} has no active network")).into());
        };
        networks.iter().try_for_each(|it| require_apart(&link.vpc, &it.resource))?;

        if link_of(default).is_none() && link.vpc.project_id.is_none() {
            return self.networks.update(tx, default, |it| it.link = Some(link.clone())).await;
        }
        let most = stock.pools.networks_per_tenant;
        if networks.len() >= most.get().into() {
            let detail = format!("a tenant may have at most {most} networks");
            return Err(Error::new(Code::NoCapacity, detail).into());
        }
        // Written so that this conflicts with another VPC of the tenant, and with its removal.
        self.networks.update(tx, default, |_| {}).await?;

        let vpcs = networks.iter().filter_map(link_of).chain([link]);
        let (id, avoid) = (NetworkId::generate(), Vec::from_iter(vpcs.map(|it| it.vpc.cidr)));
        let plan = self.obtain_plan(tx, stock, (tenant_id, &id), &avoid).await?;
        self.networks
            .insert(tx, Network::new(id, tenant_id.clone(), plan, Some(link.clone())))
            .await
    }

    /// A repeat changes nothing.
    pub async fn delete_network(
        &self,
        tx: &mut Tx,
        scope: &Scope,
        id: &NetworkId,
    ) -> Result<Record<Network>> {
        let in_use = pools::hosts_in(&self.db, id).await?;
        self.change_own(tx, scope, id, |network| match network {
            Network { is_default: true, link: None, ending: None, .. } => Err(Error::conflict(
                format!("network {id} is the default one, and lasts as long as its tenant"),
            )),
            _ if in_use > 0 => Err(Error::conflict(format!(
                "network {id} is in use: release its nodes first ({in_use} left)"
            ))),
            Network { is_default: true, .. } => {
                if network.ending.is_none() {
                    network.unlink();
                }
                Ok(())
            }
            _ => {
                network.end(Ending::Removed);
                Ok(())
            }
        })
        .await
    }

    /// Changes a network that the caller controls. What changes nothing is not written.
    pub async fn change_own(
        &self,
        tx: &mut Tx,
        scope: &Scope,
        id: &NetworkId,
        change: impl FnOnce(&mut Network) -> domain::Result<()>,
    ) -> Result<Record<Network>> {
        let found = self.networks.get_in(tx, id).await?;
        let record = found.filter(|it| it.resource.lies_within(scope));
        let record = record.ok_or_else(|| Error::not_found("network", id))?;
        link_of(&record).map_or(Ok(()), |link| link.require_control(scope))?;
        let mut changed = record.resource.clone();
        change(&mut changed)?;
        if changed == record.resource {
            return Ok(record);
        }
        self.networks.update(tx, &record, |network| *network = changed).await
    }
}

fn link_of(record: &Record<Network>) -> Option<&Link> {
    record.resource.link.as_ref()
}

fn require_repeat(known: &Record<Network>, asked: &Link) -> domain::Result<()> {
    let nat = |link: &Link| link.policy.as_ref().is_some_and(|policy| policy.egress_nat);
    let problem = match link_of(known) {
        Some(link) if link.ending => "is being deleted".to_owned(),
        Some(link) if link.vpc.project_id != asked.vpc.project_id => {
            "is already linked, for other projects".to_owned()
        }
        Some(link) if link.vpc != asked.vpc => format!("is already linked, as {}", link.vpc.cidr),
        Some(link) if nat(asked) && !nat(link) => {
            "is already linked, without egress NAT".to_owned()
        }
        _ => return Ok(()),
    };
    Err(Error::conflict(format!("VPC {} {problem}", asked.vpc.id)))
}

/// Each network has a router of its own, so other tenants' addresses are never in the way.
fn require_apart(Vpc { cidr, .. }: &Vpc, network: &Network) -> domain::Result<()> {
    let block =
        network.plan.iter().map(|it| (it.layout.block(), format!("network {}", network.id)));
    let vpc = network.link.iter().map(|it| (it.vpc.cidr, format!("VPC {}", it.vpc.id)));
    match block.chain(vpc).find(|(taken, _)| overlap(*cidr, *taken)) {
        Some((taken, by)) => Err(Error::conflict(format!("cidr {cidr} overlaps {taken} of {by}"))),
        None => Ok(()),
    }
}
