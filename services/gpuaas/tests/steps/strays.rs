//! Whatever is on a device must be on record, also while the work on it is held up.

use std::{collections::BTreeSet, time::Duration};

use loadtest::{
    audit::{Evidence, Journal, ids::MachineId},
    site::Site,
    wait,
};

use crate::ground::PATIENCE;

/// A machine's phases in which it may be within a tenant's walls.
const ATTACHED: [&str; 3] = ["LEASED", "POWERING_OFF", "DETACHING"];

/// Devices and records are read one after the other, so a stray counts only if it stays.
pub async fn await_none(site: &Site) {
    let look = async || {
        anyhow::Ok(strays(&Evidence::gather(site, Journal::default(), Duration::ZERO).await?))
    };
    let none = || async { Ok(look().await?.is_empty().then_some(())) };
    if let Err(error) = wait::until("no strays", PATIENCE / 12, none).await {
        panic!("{error:#}: {:#?}", look().await);
    }
}

fn strays(Evidence { views, records, devices, .. }: &Evidence) -> Vec<String> {
    let plans = || records.plans().map(|(_, plan)| plan);
    let layouts = || records.layouts().map(|(_, layout)| layout);
    let known: BTreeSet<_> = (plans().flat_map(|plan| plan.segments()).map(|it| it.name.clone()))
        .chain(plans().filter_map(|plan| plan.pkey()))
        .chain(layouts().map(|layout| layout.nodemap.clone()))
        .chain(records.paths().cloned())
        .collect();
    let objects = (devices.ndfc.segments().map(|segment| &segment.name))
        .chain(devices.ufm.iter().map(|partition| &partition.pkey))
        .chain(devices.lustre.directories.iter().map(|directory| &directory.path))
        .chain(devices.lustre.nodemaps.iter().map(|nodemap| &nodemap.name));
    let mut strays: Vec<_> = objects.filter(|&name| !known.contains(name)).cloned().collect();

    let is_linked =
        |vni| records.plans().any(|(it, plan)| it.link.is_some() && plan.vrf.vni == vni);
    strays.extend(devices.panos.ours().filter(|it| !is_linked(it.1)).map(|it| format!("{it:?}")));
    for realm in &devices.realms {
        if !views.tenants.values().any(|tenant| !tenant.has_ended() && tenant.realm() == *realm) {
            strays.push(format!("{realm:?}"));
        }
    }
    let record = |id: &MachineId| records.machines.iter().find(|machine| machine.id == *id);
    for host in devices.maas.iter().filter(|host| host.status_name != "Ready") {
        if record(&host.system_id)
            .is_none_or(|it| it.lease.is_none() || it.lease != host.agent_name)
        {
            strays.push(format!("{host:?}"));
        }
    }
    for hardware in devices.machines.values().filter(|hardware| !hardware.access().is_empty()) {
        if record(&hardware.machine_id).is_none_or(|it| !ATTACHED.contains(&&*it.phase)) {
            strays.push(format!("{hardware:?}"));
        }
    }
    strays
}
