//! Links that the firewall holds, and no record does. No deletion of a network would remove them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::anyhow;
use domain::{Port, TenantId};
use reconcile::recovery::{Difference, sole_writer};

use crate::{
    drivers::Devices,
    firewall::{Design, Linked, links_on},
    inspect::Books,
    model::Vni,
    reconcile::enforce,
    store::{Stock, Value},
};

/// By the VNI of each one's VRF.
#[derive(Default)]
pub struct StrayLinks(BTreeMap<Vni, Stray>);

struct Stray {
    /// `None` if its network has no record either.
    tenant_id: Option<TenantId>,
    removal: Design,
}

impl StrayLinks {
    pub async fn find(devices: &Devices, books: &Books, stock: &Stock) -> anyhow::Result<Self> {
        let Some(panos) = &devices.panos else { return Ok(Self::default()) };
        let running = panos.running().await?;
        let stray = |vni: Vni| {
            let mut networks = books.networks.values();
            let network = networks.find(|it| it.plan.as_ref().is_some_and(|it| it.vrf.vni == vni));
            let tenant_id = network.map(|it| it.tenant_id.clone());
            let is_stray = network.and_then(Linked::of).is_none() && stock.offers(Value::Vni(vni));
            is_stray.then(|| (vni, Stray { tenant_id, removal: Design::removal(vni, &running) }))
        };
        Ok(Self(links_on(&running).into_iter().filter_map(stray).collect()))
    }

    pub fn differences(&self) -> impl Iterator<Item = Difference> {
        self.0.iter().map(|(Vni(vni), Stray { tenant_id, .. })| {
            let whose = tenant_id.as_ref().map_or("a newer tenant or VPC", TenantId::as_str);
            Difference::new(
                format!("firewall objects gpuaas-{vni}-*"),
                format!(
                    "No record accounts for this link. It joins a network of {whose} to a VPC."
                ),
                "Remove it. The portal can link that VPC again.",
            )
        })
    }

    /// The firewall's own ports, if they must leave that VRF.
    pub fn uplinks<'a>(&self, devices: &'a Devices, vrf: Vni) -> Option<&'a BTreeSet<Port>> {
        let panos = devices.panos.as_ref().filter(|_| self.0.contains_key(&vrf))?;
        Some(&panos.config.switch_ports)
    }

    pub async fn remove(&self, devices: &Devices) -> anyhow::Result<()> {
        let Some(panos) = devices.panos.as_ref().filter(|_| !self.0.is_empty()) else {
            return Ok(());
        };
        let removals = Vec::from_iter(self.0.values().map(|stray| stray.removal.clone()));
        for outcome in enforce(panos, &sole_writer(), &removals).await? {
            outcome.map_err(|why| anyhow!("cannot remove a link from the firewall: {why}"))?;
        }
        Ok(())
    }
}
