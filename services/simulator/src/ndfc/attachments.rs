//! Attaches objects to switches and ports. That is only intent, until it is deployed.

use std::collections::BTreeSet;

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::fabric::{Fabric, Kind, State};
use super::{FABRIC, names, wire};
use crate::faults::Device;
use crate::http::Refusal;
use crate::inventory::{Inventory, Port, Switch};
use crate::world::Site;

const MAX_POLLED: usize = 30;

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
    freeform_config: Option<String>,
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
    freeform: String,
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
            freeform: entry.freeform_config.clone().unwrap_or_default(),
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
            let key = if world.ndfc.settings.dashed_attach_keys {
                format!("{name}--{serial}({leaf})")
            } else {
                format!("{name}-[{serial}/{leaf}]")
            };
            reply.insert(key, outcome);
        }
    }
    Ok(reply.into())
}

fn apply(fabric: &mut Fabric, kind: Kind, name: &str, edit: &Edit) -> Result<&'static str, String> {
    let object = fabric.object(kind, name).map_err(|refusal| refusal.message)?;
    let mut attachment = object.attachments.get(&edit.switch).cloned().unwrap_or_default();
    let before = (attachment.wanted.clone(), std::mem::take(&mut attachment.freeform));

    if edit.attach {
        let held = object.is_on(edit.switch).then_some(attachment.vlan);
        let vlan = edit.vlan.or(held).or(object.vlan).or_else(|| fabric.suggest_vlan(kind));
        attachment.vlan = vlan.ok_or("No VLAN is free")?;
        if held.is_some_and(|held| held != attachment.vlan) {
            return Err("The VLAN cannot change while it is attached".into());
        }
        reserve_vlan(fabric, kind, name, edit.switch, attachment.vlan)?;
        attachment.freeform.clone_from(&edit.freeform);
        // Whether leaving a port out removes it is not known, so it is a setting.
        let ports = attachment.wanted.get_or_insert_default();
        if fabric.settings.remove_omitted_ports {
            ports.clear();
        }
        ports.extend(&edit.add);
        ports.retain(|port| !edit.remove.contains(port));
    } else if attachment.wanted.take().is_none() {
        return Ok("already in detached state");
    } else if kind == Kind::Vrf && fabric.networks_of(name).any(|n| n.is_on(edit.switch)) {
        return Err("Failed : networks of this VRF are still attached to the switch".into());
    }

    let changed = (&attachment.wanted, &attachment.freeform) != (&before.0, &before.1);
    if attachment.state == State::InProgress {
        attachment.disturbed |= changed;
    } else if changed {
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
    Err(fabric.settings.vlan_conflict_verdict.clone().unwrap_or_else(|| match kind {
        Kind::Vrf => format!("Entered VRF VLAN id {vlan} is already in use."),
        Kind::Network => format!("Entered Network VLAN id {vlan} is in use already"),
    }))
}

/// Objects that do not exist are left out.
pub fn poll(site: &Site, kind: Kind, list: &str) -> Result<Response, Refusal> {
    let fabric = &site.read().ndfc;
    if fabric.settings.limit_poll_names && names(list).count() > MAX_POLLED {
        return Err(Refusal::bad_request(format!("At most {MAX_POLLED} names can be queried")));
    }
    let objects = names(list).filter_map(|name| fabric.objects(kind).get(name));
    let listed = objects.map(|object| wire::Attachments::of(site.inventory, fabric, kind, object));
    Ok(Json(Vec::from_iter(listed)).into_response())
}
