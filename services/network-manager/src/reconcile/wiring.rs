//! Which networks a machine's switch ports should carry, and how that differs from the fabric.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use domain::{NetworkId, Port};

use crate::{
    config::SharedNetwork,
    drivers::{
        Shared,
        ndfc::{Attachments, Change, Kind, State, Switches},
    },
    model::{Machine, Network, Plan, Purpose, Seat, Segment, Vlan},
};

/// That one port carries a network, or does not; or that its switch has a VRF.
#[derive(Clone, Copy)]
pub struct Want<'a> {
    pub kind: Kind,
    pub name: &'a str,
    vlan: Vlan,
    port: &'a Port,
    on: bool,
}

/// What one machine asks of the fabric.
pub struct Wiring<'a> {
    pub wants: Vec<Want<'a>>,
    /// Why it cannot have its placement. It still leaves its old networks.
    pub obstacle: Option<String>,
}

/// What the fabric shows.
pub struct Survey {
    pub vrfs: Attachments,
    pub networks: Attachments,
}

/// What a wiring is worked out from.
pub struct Site<'a> {
    pub shared: &'a Shared,
    /// Why the shared networks must not be used, if so.
    pub unsafe_because: Option<String>,
    pub switches: &'a Switches,
    pub networks: &'a HashMap<NetworkId, Network>,
}

impl<'a> Wiring<'a> {
    /// For ports that are no machine's: the firewall's, and strays.
    pub fn of(network: &'a Segment, ports: &'a BTreeSet<Port>, on: bool) -> Self {
        let wants = wants(Kind::Network, &network.name, network.vlan, ports, on).collect();
        Self { wants, obstacle: None }
    }

    /// It is then in force only once the switches of `ports` have deployed the VRF too.
    pub fn need_vrf(&mut self, vrf: &'a Segment, ports: impl Iterator<Item = &'a Port>) {
        self.wants.extend(wants(Kind::Vrf, &vrf.name, vrf.vlan, ports, true));
    }
}

impl<'a> Site<'a> {
    pub fn wiring(&self, machine: &'a Machine) -> Wiring<'a> {
        let mut wants = Vec::new();
        for old in &machine.leaving {
            if let Some(plan) =
                self.networks.get(&old.seat.network_id).and_then(|it| it.plan.as_ref())
            {
                wants.extend(tenant_networks(plan, &old.cabling.ports, false));
            }
        }
        let obstacle = self.placement(machine).map(|more| wants.extend(more)).err();
        Wiring { wants, obstacle }
    }

    fn placement(&self, machine: &'a Machine) -> Result<Vec<Want<'a>>, String> {
        let ports = &machine.cabling.ports;
        if let Some(reason) = &self.unsafe_because {
            return Err(reason.clone());
        }
        if let Some(port) = ports.iter().find(|port| !self.switches.contains_key(&port.switch)) {
            return Err(format!("NDFC knows no switch {}", port.switch));
        }
        let plan = machine.joining().map(|seat| plan_to_join(self.networks, seat)).transpose()?;
        let shared = |network: &'a SharedNetwork, on| {
            wants(Kind::Network, &network.name, Vlan(network.vlan.into()), ports, on)
        };
        let mut all: Vec<_> = shared(&self.shared.management, true).collect();
        all.extend(shared(&self.shared.provisioning, plan.is_none()));
        if let Some(plan) = plan {
            all.extend(wants(Kind::Vrf, &plan.vrf.name, plan.vrf.vlan, ports, true));
            all.extend(tenant_networks(plan, ports, true));
        }
        Ok(all)
    }
}

pub fn plan_to_join<'a>(
    networks: &'a HashMap<NetworkId, Network>,
    seat: &Seat,
) -> Result<&'a Plan, String> {
    let plan = networks.get(&seat.network_id).and_then(|network| network.require_active().ok());
    plan.ok_or_else(|| format!("network {} is no longer ACTIVE", seat.network_id))
}

fn tenant_networks<'a>(
    plan: &'a Plan,
    ports: &'a BTreeSet<Port>,
    on: bool,
) -> impl Iterator<Item = Want<'a>> {
    Purpose::JOINED.into_iter().flat_map(move |purpose| {
        let Segment { name, vlan, .. } = plan.segment(purpose);
        wants(Kind::Network, name, *vlan, ports, on)
    })
}

fn wants<'a>(
    kind: Kind,
    name: &'a str,
    vlan: Vlan,
    ports: impl IntoIterator<Item = &'a Port>,
    on: bool,
) -> impl Iterator<Item = Want<'a>> {
    ports.into_iter().map(move |port| Want { kind, name, vlan, port, on })
}

impl Survey {
    /// Whether NDFC has been told, deployed or not.
    pub fn intends(&self, Want { kind, name, port, on, .. }: &Want) -> bool {
        let found = self.of(*kind).get(name, &port.switch).filter(|it| it.attached);
        *on == found.is_some_and(|it| *kind == Kind::Vrf || it.ports.contains(&port.name))
    }

    /// Whether the switch agrees with NDFC.
    pub fn is_deployed(&self, Want { kind, name, port, .. }: &Want) -> bool {
        self.of(*kind).get(name, &port.switch).is_none_or(|it| it.state == State::InForce)
    }

    /// One change for each object and switch that lacks something, and for that switch's vPC peer.
    pub fn changes(&self, kind: Kind, wirings: &[Wiring], switches: &Switches) -> Vec<Change> {
        let mut changes = BTreeMap::new();
        let unmet = wirings.iter().flat_map(|it| &it.wants);
        for want in unmet.filter(|want| want.kind == kind && !self.intends(want)) {
            let Port { switch, name: port } = want.port;
            if let Some(Some(peer)) = switches.get(switch) {
                changes.entry((want.name, peer)).or_insert_with(|| self.unchanged(want, peer));
            }
            let change =
                changes.entry((want.name, switch)).or_insert_with(|| self.unchanged(want, switch));
            if want.on {
                change.ports.insert(port.clone());
            } else {
                change.ports.remove(port);
                change.removed_ports.insert(port.clone());
            }
        }
        changes.into_values().collect()
    }

    fn unchanged(&self, want: &Want, switch: &str) -> Change {
        let ports = self.of(want.kind).get(want.name, switch).map(|it| it.ports.clone());
        Change {
            ports: ports.unwrap_or_default(),
            ..Change::new(want.name, switch, want.vlan, true)
        }
    }

    fn of(&self, kind: Kind) -> &Attachments {
        match kind {
            Kind::Vrf => &self.vrfs,
            Kind::Network => &self.networks,
        }
    }
}
