//! Deploys the controller's intent to the switches.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::fabric::{Fabric, Kind, State};
use super::{names, wire};
use crate::host;
use crate::http::Refusal;
use crate::inventory::{Port, Switch};
use crate::world::{Site, World};

pub fn deploy_by_name(site: &Arc<Site>, kind: Kind, body: &Value) -> Result<Value, Refusal> {
    let list = wire::text(body, &kind.field("Names"))?;
    let mut world = site.write();
    let mut targets = Vec::new();
    for name in names(list) {
        let switches = world.ndfc.object(kind, name)?.attachments.keys();
        targets.extend(switches.map(|switch| (name.to_owned(), *switch)));
    }
    Ok(deploy(site, &mut world, kind, targets))
}

pub fn deploy_by_switch(
    site: &Arc<Site>,
    kind: Kind,
    lists: &BTreeMap<String, String>,
) -> Result<Value, Refusal> {
    let mut world = site.write();
    let mut targets = Vec::new();
    for (serial, list) in lists {
        let unknown = || Refusal::bad_request(format!("Switch {serial} is not in the fabric"));
        let switch = site.inventory.switch(serial).ok_or_else(unknown)?;
        for name in names(list) {
            targets.push((world.ndfc.object(kind, name)?.name.clone(), switch));
        }
    }
    Ok(deploy(site, &mut world, kind, targets))
}

fn deploy(
    site: &Arc<Site>,
    world: &mut World,
    kind: Kind,
    mut targets: Vec<(String, Switch)>,
) -> Value {
    let is_doomed = world.ndfc.settings.out_of_sync_deploys > 0;
    targets.retain(|(name, switch)| {
        let object = world.ndfc.object_mut(kind, name).ok();
        let attachment = object.and_then(|object| object.attachments.get_mut(switch));
        let due = attachment.filter(|a| matches!(a.state, State::Pending | State::OutOfSync));
        due.map(|a| (a.state, a.disturbed) = (State::InProgress, is_doomed)).is_some()
    });
    if targets.is_empty() {
        return json!({"status": "No switches PENDING for deployment"});
    }
    world.ndfc.deploys += 1;
    world.ndfc.settings.out_of_sync_deploys -= u32::from(is_doomed);
    push_later(site, kind, targets);
    json!({"status": ""})
}

/// Takes up the deployments that a restart interrupted.
pub fn resume(site: &Arc<Site>, world: &World) {
    for kind in [Kind::Vrf, Kind::Network] {
        let targets = world.ndfc.objects(kind).values().flat_map(|object| {
            let running = object.attachments.iter().filter(|(_, a)| a.state == State::InProgress);
            running.map(|(switch, _)| (object.name.clone(), *switch))
        });
        push_later(site, kind, targets.collect());
    }
}

fn push_later(site: &Arc<Site>, kind: Kind, targets: Vec<(String, Switch)>) {
    site.after(site.delays().fabric, move |site, world| {
        for (name, switch) in targets {
            let changed = push(&mut world.ndfc, kind, &name, switch).unwrap_or_default();
            for id in changed.into_iter().filter_map(|p| site.inventory.machine_on(switch, p)) {
                host::supervise(site, world, id);
            }
        }
    });
}

/// Makes the switch match the intent, and returns the ports that changed.
fn push(fabric: &mut Fabric, kind: Kind, name: &str, switch: Switch) -> Option<Vec<Port>> {
    let attachment = fabric.object_mut(kind, name).ok()?.attachments.get_mut(&switch)?;
    if std::mem::take(&mut attachment.disturbed) {
        attachment.state = State::OutOfSync;
        return None;
    }
    let (vlan, attached) = (attachment.vlan, attachment.wanted.is_some());
    let ports = attachment.wanted.clone().unwrap_or_default();
    let changed: Vec<Port> = attachment.live.symmetric_difference(&ports).copied().collect();
    attachment.live.clone_from(&ports);
    attachment.live_freeform.clone_from(&attachment.freeform);
    attachment.installed = attached;
    attachment.state = if attached { State::Deployed } else { State::Absent };

    let keeps_vlan = kind == Kind::Vrf && fabric.settings.keep_vrf_vlans;
    let leaf = fabric.leaf_mut(switch);
    for port in &changed {
        let carried = leaf.ports.entry(*port).or_default();
        if ports.contains(port) {
            carried.insert(vlan);
        } else {
            carried.remove(&vlan);
        }
    }
    if !attached && !keeps_vlan {
        leaf.vlans.remove(&vlan);
    }
    Some(changed)
}
