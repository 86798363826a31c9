//! A writer's periodic round: compares its device with the records, and repairs what is ours.
//!
//! Only this writer changes the device, so what it reads here is not overtaken by our own work. A
//! wish that changes meanwhile is served by its next pass.

use std::collections::BTreeSet;

use domain::{NetworkId, Result, Scope};
use reconcile::Claim;

use super::{firewall, members, ports, uplink, vrf, wiring::Wiring};
use crate::{
    drivers::{Devices, ndfc::Kind},
    firewall::Linked,
    inspect::{Books, Comparison, Reading, Repairs},
    model::{Device, Machine},
    store::Store,
};

pub async fn walk(devices: &Devices, claim: &Claim, store: &Store, device: Device) -> Result<()> {
    let (books, comparison) = look(devices, store, device).await?;
    let Comparison { repairs, .. } = &comparison;
    if repairs.is_empty() {
        return Ok(());
    }
    match device {
        Device::Ndfc => repair_fabric(devices, claim, &books, repairs).await?,
        Device::Ufm => repair_partitions(devices, claim, &books, repairs).await?,
        Device::Panos => {
            if !repairs.overruled.is_empty() {
                firewall::lift(devices.panos()?, claim, &links(&books, &repairs.overruled)).await?;
            }
            firewall::apply(devices.panos()?, claim, &links(&books, &repairs.links)).await?;
        }
    }
    look(devices, store, device).await.map(drop)
}

async fn look(devices: &Devices, store: &Store, device: Device) -> Result<(Books, Comparison)> {
    let books = Books::read(store, &Scope::Platform, device != Device::Panos).await?;
    let mut comparison = Comparison::default();
    if books.concern(device) {
        comparison = Reading::take(devices, device).await?.compare(devices, &books);
    }
    store.drifts.record(device.as_ref(), &comparison.findings()).await?;
    Ok((books, comparison))
}

/// Strays go first, since they are the leak.
async fn repair_fabric(
    devices: &Devices,
    claim: &Claim,
    books: &Books,
    repairs: &Repairs,
) -> Result<()> {
    let Devices { ndfc, shared, panos, .. } = devices;
    if !repairs.stray_ports.is_empty() {
        let wirings =
            repairs.stray_ports.iter().map(|(network, ports)| Wiring::of(network, ports, false));
        ports::rewire(ndfc, claim, &ndfc.switches().await?, wirings.collect()).await?;
    }
    for plan in &repairs.vrfs {
        // One that cannot be made again holds up no other repair.
        if let Err(error) = vrf::create(ndfc, claim, plan).await {
            tracing::warn!(
                vrf = plan.vrf.name,
                error = domain::chain(&error),
                "cannot repair a VRF"
            );
        }
    }
    let undeployed: Vec<_> = repairs.undeployed.iter().map(String::as_str).collect();
    ndfc.deploy(claim, Kind::Network, &undeployed).await?;
    ndfc.attachments(Kind::Network, &undeployed).await?;

    if let Some(panos) = panos.as_ref().filter(|_| !repairs.links.is_empty()) {
        uplink::apply(ndfc, claim, &panos.config.switch_ports, &links(books, &repairs.links))
            .await?;
    }
    if !repairs.machines.is_empty() {
        ports::apply(ndfc, claim, shared, &books.networks, &machines(books, repairs)).await?;
    }
    Ok(())
}

async fn repair_partitions(
    devices: &Devices,
    claim: &Claim,
    books: &Books,
    repairs: &Repairs,
) -> Result<()> {
    let ufm = devices.ufm()?;
    for (&pkey, strays) in &repairs.stray_guids {
        ufm.evict(claim, pkey, strays).await?;
    }
    for &pkey in &repairs.partitions {
        ufm.admit(claim, pkey, &Default::default()).await?;
    }
    members::apply(ufm, claim, &books.networks, &machines(books, repairs)).await.map(drop)
}

fn links<'a>(books: &'a Books, ids: &BTreeSet<NetworkId>) -> Vec<Linked<'a>> {
    ids.iter().filter_map(|id| Linked::of(books.networks.get(id)?)).collect()
}

fn machines(books: &Books, repairs: &Repairs) -> Vec<Machine> {
    books.machines.iter().filter(|it| repairs.machines.contains(&it.id)).cloned().collect()
}
