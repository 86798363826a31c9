//! Attaches objects to switches and ports, and deploys that intent.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::fabric::{Fabric, Kind, State};
use super::{FABRIC, names, wire};
use crate::faults::Device;
use crate::host;
use crate::http::Refusal;
use crate::inventory::{Inventory, Port, Switch};
use crate::world::{Site, World};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    #[serde(alias = "vrfName", rename = "networkName")]
    name: String,
    lan_attach_list: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    fabric: String,
    serial_number: String,
    #[serde(default)]
    vlan: Value,
    switch_ports: Option<String>,
    detach_switch_ports: Option<String>,
    deployment: bool,
}

/// One entry of a request, understood.
struct Edit {
    switch: Switch,
    attach: bool,
    /// `None` leaves the choice to the controller.
    vlan: Option<u16>,
    add: BTreeSet<Port>,
    remove: BTreeSet<Port>,
}

impl Edit {
    fn parse(inventory: Inventory, entry: &Entry) -> Result<Self, String> {
        let serial = &entry.serial_number;
        let switch = inventory.switch(serial).filter(|_| entry.fabric == FABRIC);
        let ports = |list: &Option<String>| {
            names(list.as_deref().unwrap_or_default())
                .map(|name| Port::parse(name).ok_or_else(|| format!("Invalid interface {name}")))
                .collect::<Result<BTreeSet<_>, _>>()
        };
        let vlan = match wire::number(&entry.vlan) {
            None | Some(0) => None,
            Some(number) => Some(wire::vlan(number).map_err(|refusal| refusal.message)?),
        };
        Ok(Self {
            switch: switch.ok_or_else(|| format!("Switch {serial} is not in the fabric"))?,
            attach: entry.deployment,
            vlan,
            add: ports(&entry.switch_ports)?,
            remove: ports(&entry.detach_switch_ports)?,
        })
    }

    /// Whether it asks for a switch or a port that is not attached yet.
    fn is_additive(&self, fabric: &Fabric, kind: Kind, name: &str) -> bool {
        let object = fabric.objects(kind).get(name);
        let wanted = object.and_then(|o| o.attachments.get(&self.switch)?.wanted.as_ref());
        self.attach && wanted.is_none_or(|wanted| !self.add.is_subset(wanted))
    }
}

/// Attaches and detaches. Each switch's failure is reported beside the successes, under HTTP 200.
pub fn edit(site: &Site, kind: Kind, requests: Vec<Request>) -> Result<Value, Refusal> {
    let mut world = site.write();
    for Request { name, lan_attach_list } in &requests {
        world.ndfc.object(kind, name)?;
        let mut edits = lan_attach_list.iter().flat_map(|e| Edit::parse(site.inventory, e));
        if world.faults.rejects(Device::Ndfc)
            && edits.any(|edit| edit.is_additive(&world.ndfc, kind, name))
        {
            return Err(Refusal::rejected());
        }
    }

    let mut reply = Map::new();
    for Request { name, lan_attach_list } in &requests {
        let serials: BTreeSet<_> = lan_attach_list.iter().map(|e| &e.serial_number).collect();
        for entry in lan_attach_list {
            let outcome = Edit::parse(site.inventory, entry).and_then(|edit| {
                let peer = edit.switch.peer().to_string();
                if !serials.contains(&peer) {
                    return Err(format!(
                        "Attach Response : Failed : VPC details not found for Peer Serial no: {peer}"
                    ));
                }
                apply(&mut world.ndfc, kind, name, &edit)
            });
            let serial = &entry.serial_number;
            let leaf = site.inventory.switch(serial).map(Switch::name).unwrap_or_default();
            let outcome = outcome.map_or_else(Value::from, Value::from);
            reply.insert(format!("{name}-[{serial}/{leaf}]"), outcome);
        }
    }
    Ok(reply.into())
}

fn apply(fabric: &mut Fabric, kind: Kind, name: &str, edit: &Edit) -> Result<&'static str, String> {
    let object = fabric.object(kind, name).map_err(|refusal| refusal.message)?;
    let mut attachment = object.attachments.get(&edit.switch).cloned().unwrap_or_default();
    let before = attachment.wanted.clone();

    if edit.attach {
        let held = object.is_on(edit.switch).then_some(attachment.vlan);
        let vlan = edit.vlan.or(held).or(object.vlan).or_else(|| fabric.suggest_vlan(kind));
        attachment.vlan = vlan.ok_or("No VLAN is free")?;
        if held.is_some_and(|held| held != attachment.vlan) {
            return Err("The VLAN cannot change while it is attached".into());
        }
        reserve_vlan(fabric, kind, name, edit.switch, attachment.vlan)?;
        // Leaving a port out does not remove it. Only naming it does.
        let ports = attachment.wanted.get_or_insert_default();
        ports.extend(&edit.add);
        ports.retain(|port| !edit.remove.contains(port));
    } else if attachment.wanted.take().is_none() {
        return Ok("already in detached state");
    } else if kind == Kind::Vrf && fabric.networks_of(name).any(|n| n.is_on(edit.switch)) {
        return Err("Failed : networks of this VRF are still attached to the switch".into());
    }

    if attachment.state == State::InProgress {
        attachment.disturbed |= attachment.wanted != before;
    } else if attachment.wanted != before {
        attachment.state = State::Pending;
    }
    let object = fabric.object_mut(kind, name).map_err(|refusal| refusal.message)?;
    object.attachments.insert(edit.switch, attachment);
    let is_second_peer = edit.switch > edit.switch.peer();
    Ok(if is_second_peer { "SUCCESS Peer attach Response -  SUCCESS" } else { "SUCCESS" })
}

fn reserve_vlan(
    fabric: &mut Fabric,
    kind: Kind,
    name: &str,
    switch: Switch,
    vlan: u16,
) -> Result<(), String> {
    let claimant = (kind, name.to_owned());
    let vlans = &mut fabric.leaf_mut(switch).vlans;
    if *vlans.entry(vlan).or_insert_with(|| claimant.clone()) == claimant {
        return Ok(());
    }
    Err(match kind {
        Kind::Vrf => format!("Entered VRF VLAN id {vlan} is already in use."),
        Kind::Network => format!("Entered Network VLAN id {vlan} is in use already"),
    })
}

/// Objects that do not exist are left out.
pub fn poll(site: &Site, kind: Kind, list: &str) -> Response {
    let world = site.read();
    let objects = names(list).filter_map(|name| world.ndfc.objects(kind).get(name));
    Json(Vec::from_iter(objects.map(|object| wire::Attachments::of(kind, object)))).into_response()
}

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
    targets.retain(|(name, switch)| {
        let object = world.ndfc.object_mut(kind, name).ok();
        let attachment = object.and_then(|object| object.attachments.get_mut(switch));
        let due = attachment.filter(|a| matches!(a.state, State::Pending | State::OutOfSync));
        due.map(|attachment| attachment.state = State::InProgress).is_some()
    });
    if targets.is_empty() {
        return json!({"status": "No switches PENDING for deployment"});
    }
    world.ndfc.deploys += 1;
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
    attachment.installed = attached;
    attachment.state = if attached { State::Deployed } else { State::Absent };

    let leaf = fabric.leaf_mut(switch);
    for port in &changed {
        let carried = leaf.ports.entry(*port).or_default();
        if ports.contains(port) {
            carried.insert(vlan);
        } else {
            carried.remove(&vlan);
        }
    }
    if !attached {
        leaf.vlans.remove(&vlan);
    }
    Some(changed)
}
