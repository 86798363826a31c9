//! Who can reach whom, from the devices' state alone: now, and at any moment since a watch began.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::control::{Reply, find_machine};
use crate::http::{Routes, SiteState};
use crate::inventory::{Inventory, MachineId};
use crate::journal::{Journaled, Rows, Table};
use crate::lustre::{self, Access, Root};
use crate::ndfc::Network;
use crate::panos;
use crate::ufm::Memberships;
use crate::world::World;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Via {
    Ethernet,
    Infiniband,
    Firewall,
    Lustre,
    Nfs,
}

/// A path that a machine had while it was powered on. A lease is MAAS's `agent_name`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Fact {
    from_lease: Option<String>,
    from_machine: String,
    via: Via,
    to_lease: Option<String>,
    to_machine: Option<String>,
    directory: Option<String>,
    access: Option<Access>,
}

#[derive(Default)]
pub struct Watch {
    on: bool,
    /// Each with its place in the order of discovery.
    seen: Table<Fact, usize>,
}

impl Journaled for Watch {
    type Changes = (bool, Rows<Fact, usize>);

    fn take_changes(&mut self) -> Self::Changes {
        (self.on, self.seen.take_changes())
    }

    fn replay(&mut self, (on, seen): Self::Changes) {
        self.on = on;
        self.seen.replay(seen);
    }
}

/// What a machine is plugged into, looked up once for all the pairs that it is in.
struct Position<'a> {
    id: MachineId,
    networks: Vec<&'a Network>,
    partitions: Memberships,
}

impl<'a> Position<'a> {
    fn of(world: &'a World, id: MachineId) -> Self {
        let mut networks = Vec::from_iter(world.ndfc.networks_on(id));
        networks.retain(|network| network.vrf.is_some() || !network.is_isolated());
        networks.sort_by(|a, b| a.name.cmp(&b.name));
        networks.dedup_by(|a, b| a.name == b.name);
        Self { id, networks, partitions: world.ufm.memberships(id) }
    }

    fn ways_to(
        &self,
        to: &Self,
        joined: &BTreeSet<(&str, &str)>,
    ) -> impl Iterator<Item = Via> + use<> {
        let (mut ethernet, mut firewall) = (false, false);
        for here in &self.networks {
            for there in &to.networks {
                ethernet |= here.reaches(there);
                let vrfs = here.vrf.as_deref().zip(there.vrf.as_deref());
                firewall |= vrfs.is_some_and(|vrfs| joined.contains(&vrfs));
            }
        }
        let infiniband = self.partitions.reach(&to.partitions);
        [(Via::Ethernet, ethernet), (Via::Infiniband, infiniband), (Via::Firewall, firewall)]
            .into_iter()
            .filter_map(|(via, open)| open.then_some(via))
    }
}

/// Every path from the machines that `is_source` picks.
fn paths(
    inventory: Inventory,
    world: &World,
    is_source: impl Fn(MachineId) -> bool,
) -> Vec<(MachineId, MachineId, Via)> {
    let joined = panos::joined_vrfs(world);
    let positions = Vec::from_iter(inventory.machines().map(|id| Position::of(world, id)));
    let mut paths = Vec::new();
    for from in positions.iter().filter(|from| is_source(from.id)) {
        for to in positions.iter().filter(|to| to.id != from.id) {
            paths.extend(from.ways_to(to, &joined).map(|via| (from.id, to.id, via)));
        }
    }
    paths
}

/// Runs after every change to the world, before anyone else sees it.
pub fn observe(inventory: Inventory, world: &mut World) {
    if !world.watch.on {
        return;
    }
    for fact in facts(inventory, world) {
        if !world.watch.seen.contains_key(&fact) {
            let place = world.watch.seen.len();
            world.watch.seen.insert(fact, place);
        }
    }
}

fn facts(inventory: Inventory, world: &World) -> Vec<Fact> {
    let is_on = |id| world.machine(id).powered;
    let lease = |id| world.maas.record(id).agent_name().map(str::to_owned);
    let fact = |from: MachineId, via| Fact {
        from_lease: lease(from),
        from_machine: from.to_string(),
        via,
        to_lease: None,
        to_machine: None,
        directory: None,
        access: None,
    };
    let to_machines = paths(inventory, world, is_on).into_iter().map(|(from, to, via)| Fact {
        to_lease: lease(to),
        to_machine: Some(to.to_string()),
        ..fact(from, via)
    });
    let mut facts = Vec::from_iter(to_machines);
    for id in inventory.machines().filter(|id| is_on(*id)) {
        for Root { path, access, via } in lustre::roots(world, id) {
            facts.push(Fact { directory: Some(path), access: Some(access), ..fact(id, via) });
        }
    }
    facts
}

pub fn control_routes() -> Routes {
    Routes::new()
        .route("/reach", get(reach))
        .route("/paths", get(snapshot))
        .route("/paths/watch", post(watch))
        .route("/paths/seen", get(seen))
}

#[derive(Deserialize)]
struct Pair {
    from: String,
    to: String,
}

async fn reach(State(site): SiteState, Query(pair): Query<Pair>) -> Reply {
    let (from, to) = (find_machine(&site, &pair.from)?, find_machine(&site, &pair.to)?);
    let world = site.read();
    let [from, to] = [from, to].map(|id| Position::of(&world, id));
    let ways = Vec::from_iter(from.ways_to(&to, &panos::joined_vrfs(&world)));
    Ok(Json(json!({
        "ethernet": ways.contains(&Via::Ethernet),
        "infiniband": ways.contains(&Via::Infiniband),
        "firewall": ways.contains(&Via::Firewall),
    })))
}

async fn snapshot(State(site): SiteState) -> Json<Value> {
    let world = site.read();
    let items = paths(site.inventory, &world, |_| true)
        .into_iter()
        .map(|(from, to, via)| json!({"from": from.to_string(), "to": to.to_string(), "via": via}));
    let machines = site.inventory.machines().map(|id| {
        let mut machine = world.summary(id);
        machine["agent_name"] = json!(world.maas.record(id).agent_name());
        machine["directories"] = json!(lustre::roots(&world, id));
        machine
    });
    Json(json!({"items": items.collect::<Value>(), "machines": machines.collect::<Value>()}))
}

async fn watch(State(site): SiteState) -> Json<Value> {
    site.write().watch.on = true;
    Json(json!({"watching": true}))
}

async fn seen(State(site): SiteState) -> Json<Value> {
    let world = site.read();
    let mut seen = Vec::from_iter(world.watch.seen.iter());
    seen.sort_by_key(|(_, place)| **place);
    let facts = Vec::from_iter(seen.into_iter().map(|(fact, _)| fact));
    Json(json!({"watching": world.watch.on, "items": facts}))
}
