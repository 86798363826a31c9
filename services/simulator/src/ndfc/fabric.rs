//! The controller's intent, and what the switches really carry.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::settings::Settings;
use crate::http::Refusal;
use crate::inventory::{MachineId, Port, Switch};
use crate::journal::{Journaled, Rows, Table};

pub const MANAGEMENT_VLAN: u16 = 901;
pub const PROVISIONING_VLAN: u16 = 902;
/// The VRF of a network that is not routed.
pub const NO_VRF: &str = "NA";

/// VRFs and networks are created, attached, deployed and deleted alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, strum::Display)]
pub enum Kind {
    #[strum(to_string = "VRF")]
    Vrf,
    Network,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum State {
    #[default]
    #[serde(rename = "NA")]
    Absent,
    #[serde(rename = "PENDING")]
    Pending,
    #[serde(rename = "IN PROGRESS")]
    InProgress,
    #[serde(rename = "DEPLOYED")]
    Deployed,
    #[serde(rename = "OUT-OF-SYNC")]
    OutOfSync,
}

/// An object on one switch.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Attachment {
    pub state: State,
    pub vlan: u16,
    /// The ports that the controller wants. `None` is a detached switch.
    pub wanted: Option<BTreeSet<Port>>,
    /// The ports that the switch has.
    pub live: BTreeSet<Port>,
    /// Whether it was edited while being deployed.
    pub disturbed: bool,
    /// Whether the switch has the object, even without a port.
    pub installed: bool,
    /// The lines that the controller wants added to the switch's configuration.
    #[serde(default)]
    pub freeform: String,
    /// Those that the switch has.
    #[serde(default)]
    pub live_freeform: String,
}

impl Attachment {
    /// A detached switch lingers as `DEPLOYED` until its removal is being deployed.
    pub fn reported_state(&self) -> State {
        match self.state {
            State::Pending if self.installed && self.wanted.is_none() => State::Deployed,
            state => state,
        }
    }
}

/// A VRF or a network.
#[derive(Clone, Deserialize, Serialize)]
pub struct Object {
    pub name: String,
    pub vni: u32,
    pub vlan: Option<u16>,
    /// The VRF that routes a network.
    pub vrf: Option<String>,
    pub config: BTreeMap<String, String>,
    pub attachments: BTreeMap<Switch, Attachment>,
}

impl Object {
    /// Whether its ports reach the gateway, but not each other.
    pub fn is_isolated(&self) -> bool {
        self.config.get("type").is_some_and(|kind| kind == "Isolated")
    }

    /// Whether a frame or a routed packet gets from a port of this network to one of the other.
    pub fn reaches(&self, other: &Self) -> bool {
        if self.name == other.name {
            !self.is_isolated()
        } else {
            self.vrf.is_some() && self.vrf == other.vrf
        }
    }

    /// The least settled state among the attachments.
    pub fn status(&self) -> State {
        let held = |state: &State| self.attachments.values().any(|a| a.state == *state);
        let order = [State::OutOfSync, State::InProgress, State::Pending, State::Deployed];
        order.into_iter().find(held).unwrap_or(State::Absent)
    }

    pub fn is_on(&self, switch: Switch) -> bool {
        self.attachments.get(&switch).is_some_and(|a| a.state != State::Absent)
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Leaf {
    /// Who holds each VLAN, from attachment until its removal is deployed.
    pub vlans: BTreeMap<u16, (Kind, String)>,
    /// The VLANs that each port carries.
    pub ports: BTreeMap<Port, BTreeSet<u16>>,
}

pub struct Fabric {
    vrfs: Table<String, Object>,
    networks: Table<String, Object>,
    vnis: BTreeSet<u32>,
    pub leaves: Table<Switch, Leaf>,
    /// How many deploy calls have found something to push.
    pub deploys: u64,
    pub settings: Settings,
}

#[derive(Deserialize, Serialize)]
pub struct Changes {
    vrfs: Rows<String, Object>,
    networks: Rows<String, Object>,
    leaves: Rows<Switch, Leaf>,
    deploys: u64,
    #[serde(default)]
    settings: Settings,
}

impl Journaled for Fabric {
    type Changes = Changes;

    fn take_changes(&mut self) -> Changes {
        Changes {
            vrfs: self.vrfs.take_changes(),
            networks: self.networks.take_changes(),
            leaves: self.leaves.take_changes(),
            deploys: self.deploys,
            settings: self.settings.clone(),
        }
    }

    fn replay(&mut self, changes: Changes) {
        self.vrfs.replay(changes.vrfs);
        self.networks.replay(changes.networks);
        self.leaves.replay(changes.leaves);
        self.deploys = changes.deploys;
        self.settings = changes.settings;
    }
}

impl Default for Fabric {
    /// The fabric as an operator prepared it: two shared networks, with no port on either.
    fn default() -> Self {
        let shared = [("management", MANAGEMENT_VLAN), ("provisioning", PROVISIONING_VLAN)];
        let networks = shared.map(|(name, vlan)| {
            let vni = 20_000 + u32::from(vlan);
            let config = [
                ("networkName", name),
                ("segmentId", &vni.to_string()),
                ("vlanId", &vlan.to_string()),
                ("vrfName", NO_VRF),
                ("isLayer2Only", "true"),
                ("type", "Isolated"),
            ];
            let config = config.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
            let attachments = BTreeMap::new();
            Object { name: name.into(), vni, vlan: Some(vlan), vrf: None, config, attachments }
        });
        Self {
            vrfs: Table::default(),
            vnis: networks.iter().map(|network| network.vni).collect(),
            networks: networks.into_iter().map(|network| (network.name.clone(), network)).collect(),
            leaves: Table::default(),
            deploys: 0,
            settings: Settings::default(),
        }
    }
}

impl Fabric {
    pub fn reindex(&mut self) {
        self.vnis = self.vrfs.values().chain(self.networks.values()).map(|o| o.vni).collect();
    }

    pub fn leaf_mut(&mut self, switch: Switch) -> &mut Leaf {
        self.leaves.get_or_insert_with(switch, Leaf::default)
    }

    pub fn objects(&self, kind: Kind) -> &BTreeMap<String, Object> {
        match kind {
            Kind::Vrf => &self.vrfs,
            Kind::Network => &self.networks,
        }
    }

    fn objects_mut(&mut self, kind: Kind) -> &mut Table<String, Object> {
        match kind {
            Kind::Vrf => &mut self.vrfs,
            Kind::Network => &mut self.networks,
        }
    }

    pub fn object(&self, kind: Kind, name: &str) -> Result<&Object, Refusal> {
        self.objects(kind).get(name).ok_or_else(|| missing(kind, name))
    }

    pub fn object_mut(&mut self, kind: Kind, name: &str) -> Result<&mut Object, Refusal> {
        self.objects_mut(kind).get_mut(name).ok_or_else(|| missing(kind, name))
    }

    pub fn networks_of<'a>(&'a self, vrf: &'a str) -> impl Iterator<Item = &'a Object> {
        self.networks.values().filter(move |network| network.vrf.as_deref() == Some(vrf))
    }

    pub fn create(&mut self, kind: Kind, object: Object) -> Result<(), Refusal> {
        let Object { name, vni, .. } = &object;
        if self.objects(kind).contains_key(name) {
            return Err(Refusal::bad_request(format!("{kind}\t{name}\talready exists")));
        }
        if let Some(vrf) = &object.vrf {
            self.object(Kind::Vrf, vrf)?;
        }
        if !self.vnis.insert(*vni) {
            return Err(Refusal::bad_request(format!("Segment ID {vni} is already in use")));
        }
        self.objects_mut(kind).insert(name.clone(), object);
        Ok(())
    }

    pub fn delete(&mut self, kind: Kind, name: &str) -> Result<(), Refusal> {
        let refuse = |why| Err(Refusal::bad_request(format!("Cannot delete {kind} {name}: {why}")));
        let object = self.object(kind, name)?;
        if object.status() != State::Absent {
            return refuse("it is still attached or deployed");
        }
        if kind == Kind::Vrf && self.networks_of(name).next().is_some() {
            return refuse("networks still use it");
        }
        let vni = object.vni;
        self.vnis.remove(&vni);
        self.objects_mut(kind).remove(name);
        Ok(())
    }

    /// A suggestion reserves nothing: two callers get the same one.
    pub fn suggest_vni(&self, kind: Kind) -> Option<u32> {
        let mut pool = if kind == Kind::Vrf { 50_000..=59_000 } else { 30_000..=49_000 };
        pool.find(|vni| !self.vnis.contains(vni))
    }

    pub fn suggest_vlan(&self, kind: Kind) -> Option<u16> {
        let used: BTreeSet<_> = self.objects(kind).values().filter_map(|o| o.vlan).collect();
        let mut pool = if kind == Kind::Vrf { 2000..=2299 } else { 2300..=2999 };
        pool.find(|vlan| !used.contains(vlan))
    }

    fn vlans_on(&self, (switch, port): (Switch, Port)) -> impl Iterator<Item = u16> {
        self.leaves
            .get(&switch)
            .and_then(|leaf| leaf.ports.get(&port))
            .into_iter()
            .flatten()
            .copied()
    }

    /// Whether both of the machine's links carry the VLAN, as a working bond needs.
    pub fn carries(&self, id: MachineId, vlan: u16) -> bool {
        id.links().into_iter().all(|link| self.vlans_on(link).any(|carried| carried == vlan))
    }

    /// The VLANs on either link, since one is enough to leak.
    pub fn vlans(&self, id: MachineId) -> BTreeSet<u16> {
        id.links().into_iter().flat_map(|link| self.vlans_on(link)).collect()
    }

    /// The networks that a port carries, with their VLANs.
    pub fn networks_at(&self, link: (Switch, Port)) -> impl Iterator<Item = (u16, &Object)> {
        self.vlans_on(link).filter_map(move |vlan| {
            let (_, name) = self.leaves.get(&link.0)?.vlans.get(&vlan)?;
            Some((vlan, self.networks.get(name)?))
        })
    }

    pub fn networks_on(&self, id: MachineId) -> impl Iterator<Item = &Object> {
        id.links().into_iter().flat_map(|link| self.networks_at(link)).map(|(_, network)| network)
    }
}

fn missing(kind: Kind, name: &str) -> Refusal {
    Refusal::bad_request(format!("{kind} {name} does not exist in the fabric"))
}
