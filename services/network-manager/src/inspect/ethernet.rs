//! VRFs, networks and switch ports.

use std::collections::{BTreeSet, HashMap};

use domain::{NetworkId, Port, Result};
use proto::common::v1::{IsolationLayer::Vrf, Wall};

use super::{Books, Comparison};
use crate::{
    drivers::{
        Devices, Shared,
        ndfc::{Attachments, Kind, Ndfc, Object, State},
    },
    model::{Device, Machine, Network, Plan, Purpose, Segment},
};

const IN_SYNC: &str = "every switch in sync with NDFC";

pub struct Fabric {
    vrfs: Vec<Object>,
    networks: Vec<Object>,
    /// Of every network, since a port of ours may have been put on anyone's.
    attachments: Attachments,
    /// Those that each VRF of ours should have.
    route_targets: BTreeSet<String>,
}

/// The ports that one network may be on.
#[derive(Default)]
struct Guests<'a> {
    ports: BTreeSet<&'a Port>,
    are_moving: bool,
}

impl Fabric {
    pub async fn read(ndfc: &Ndfc) -> Result<Self> {
        let (vrfs, networks) = tokio::try_join!(ndfc.list(Kind::Vrf), ndfc.list(Kind::Network))?;
        let names: Vec<_> = networks.iter().map(|network| network.name.as_str()).collect();
        let attachments = ndfc.poll(Kind::Network, &names).await?;
        Ok(Self { vrfs, networks, attachments, route_targets: ndfc.route_targets() })
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.vrfs.iter().chain(&self.networks)
    }

    pub fn has_vrf(&self, plan: &Plan) -> bool {
        self.vrfs.iter().any(|vrf| vrf.is(&plan.vrf))
    }

    /// Those that machines join and that are named as we name them, each with its VRF's name.
    pub fn tenant_networks(&self) -> impl Iterator<Item = (&String, Segment)> {
        self.networks.iter().filter_map(|Object { name, vrf, vlan, vni, .. }| {
            let vrf = vrf
                .as_ref()
                .filter(|vrf| Purpose::JOINED.iter().any(|it| it.name_in(vrf) == *name))?;
            Some((vrf, Segment { name: name.clone(), vlan: (*vlan)?, vni: (*vni)? }))
        })
    }

    pub(super) fn compare(&self, devices: &Devices, books: &Books, out: &mut Comparison) {
        self.compare_machines(&devices.shared, books, out);

        let (guests, nobody) = (guests(books), Guests::default());
        let uplinks = devices.panos.iter().flat_map(|panos| &panos.config.switch_ports).collect();
        for (network, plan, at_rest) in books.plans() {
            if at_rest {
                self.compare_network(
                    network,
                    plan,
                    guests.get(&network.id).unwrap_or(&nobody),
                    &uplinks,
                    out,
                );
            } else {
                out.add_wall(
                    Some(&network.tenant_id),
                    Wall::changing(Vrf, &plan.vrf.name).of_projects(network.audience()),
                );
            }
        }
        for plan in &books.spares {
            self.find_strays(None, plan, |_, _| false, out);
        }
        for tenant_id in BTreeSet::from_iter(books.networks.values().map(|it| &it.tenant_id)) {
            out.add_wall(Some(tenant_id), self.shared_wall(&devices.shared));
        }
    }

    fn compare_machines(&self, shared: &Shared, books: &Books, out: &mut Comparison) {
        let mut carried = HashMap::<_, Vec<_>>::new();
        for Object { name, .. } in &self.networks {
            for (switch, attachment) in self.attachments.of(name) {
                for port in &attachment.ports {
                    carried.entry((switch, port)).or_default().push(name);
                }
            }
        }
        let (mut owners, in_doubt) = (HashMap::new(), self.switches_in_doubt(shared));
        for (network, plan, _) in books.plans() {
            owners.extend(Purpose::ALL.map(|it| (&plan.segment(it).name, &network.tenant_id)));
        }

        for (Machine { id, cabling, .. }, seat, plan) in books.seats() {
            let Some(plan) = plan else {
                out.add_machine(id, &seat.tenant_id, Wall::changing(Vrf, id));
                continue;
            };
            let line = |port: &Port, name: &String| {
                let is_shared = shared.both().iter().any(|network| network.name == *name);
                let known = is_shared || owners.get(name) == Some(&&seat.tenant_id);
                format!("{port} on {}", if known { name } else { "a foreign network" })
            };
            let (mut expected, mut actual) = (BTreeSet::new(), BTreeSet::new());
            for port in &cabling.ports {
                let own = Purpose::JOINED.map(|purpose| &plan.segment(purpose).name);
                expected.extend(
                    own.into_iter().chain([&shared.management.name]).map(|it| line(port, it)),
                );
                let found = carried.get(&(&port.switch, &port.name)).into_iter().flatten();
                actual.extend(found.map(|name| line(port, name)));
            }
            let mut wall = Wall::compare(Vrf, id, expected, actual);
            if !wall.has_drifted()
                && cabling.ports.iter().any(|port| in_doubt.contains(&port.switch))
            {
                wall = Wall::unknown(
                    Vrf,
                    id,
                    "a foreign network has changes for its switch that were never deployed",
                );
            }
            out.add_machine(id, &seat.tenant_id, wall);
        }
    }

    /// NDFC shows what was asked of a switch, so a port that was detached from an operator's network
    /// without a deployment is on it still, unseen. Our own networks are deployed by the patrol.
    fn switches_in_doubt(&self, shared: &Shared) -> BTreeSet<&String> {
        let is_ours = |Object { name, vrf, .. }: &Object| {
            let mut planned = vrf.iter().flat_map(|vrf| Purpose::ALL.map(|it| it.name_in(vrf)));
            planned.any(|it| it == *name) || shared.both().iter().any(|it| it.name == *name)
        };
        let foreign = self.networks.iter().filter(|it| !is_ours(it));
        let attachments = foreign.flat_map(|network| self.attachments.of(&network.name));
        attachments
            .filter(|(_, it)| it.state == State::Undeployed)
            .map(|(switch, _)| switch)
            .collect()
    }

    fn compare_network(
        &self,
        network: &Network,
        plan: &Plan,
        guests: &Guests,
        uplinks: &BTreeSet<&Port>,
        out: &mut Comparison,
    ) {
        let (mut expected, mut actual) = self.lines(plan);
        if expected != actual {
            out.repairs.vrfs.push(plan.clone());
        }

        let link = network.link.as_ref().filter(|link| link.policy.is_some());
        let linking = link.is_some_and(|link| link.awaited().any(|device| device == Device::Ndfc));
        // One that is taken down may have left the fabric, and still wait for the firewall.
        let linked = link.is_some_and(|link| link.wanted().is_some());
        if linked && !linking {
            let (attached, line) =
                (self.ports_of(&plan.reserved), |port| format!("the firewall's {port}"));
            expected.extend(uplinks.iter().map(line));
            actual.extend(uplinks.iter().filter(|port| attached.contains(port)).map(line));
            let missing = uplinks.iter().any(|port| !attached.contains(port));
            out.repairs.links.extend(missing.then(|| network.id.clone()));
        }

        // A port that was detached without a deployment is still on the switch.
        if !guests.are_moving && !linking {
            let names = Purpose::ALL.into_iter().map(|purpose| &plan.segment(purpose).name);
            let lags = |name: &&String| {
                self.attachments.of(name).any(|(_, it)| it.state == State::Undeployed)
            };
            let lagging: Vec<_> = names.filter(lags).cloned().collect();
            expected.insert(IN_SYNC.to_owned());
            actual.extend(lagging.is_empty().then(|| IN_SYNC.to_owned()));
            out.repairs.undeployed.extend(lagging);
        }

        let wall = Wall::compare(Vrf, &plan.vrf.name, expected, actual);
        out.add_wall(Some(&network.tenant_id), wall.of_projects(network.audience()));
        let belongs = |purpose, port: &Port| match purpose {
            Purpose::Reserved => (linked || linking) && uplinks.contains(port),
            _ => guests.ports.contains(port),
        };
        self.find_strays(Some(network), plan, belongs, out);
    }

    /// The VRF and its networks: as planned, and as found.
    fn lines(&self, plan: &Plan) -> (BTreeSet<String>, BTreeSet<String>) {
        let (mut expected, mut actual) = (BTreeSet::new(), BTreeSet::new());
        let networks = Purpose::ALL.map(|it| ("network", &self.networks, plan.segment(it)));
        for (kind, found, segment) in networks.into_iter().chain([("VRF", &self.vrfs, &plan.vrf)]) {
            let Segment { name, vlan, vni } = segment;
            let line = |vlan: u32, vni: u32| format!("{kind} {name}, VLAN {vlan}, VNI {vni}");
            expected.insert(line(vlan.0, vni.0));
            actual.extend(found.iter().find(|it| it.name == *name).map(|found| {
                let moved = kind == "network" && found.vrf.as_ref() != Some(&plan.vrf.name);
                let line = line(found.vlan.map_or(0, |it| it.0), found.vni.map_or(0, |it| it.0));
                if moved { line + ", in a foreign VRF" } else { line }
            }));
        }
        // A target that two VRFs import and export would join them.
        expected.extend(self.route_targets.iter().cloned());
        let vrf = self.vrfs.iter().find(|it| it.name == plan.vrf.name);
        let vouch = |it: &String| {
            self.route_targets.get(it).map_or("a foreign route target".into(), String::clone)
        };
        actual.extend(vrf.into_iter().flat_map(|it| &it.route_targets).map(vouch));
        (expected, actual)
    }

    fn find_strays(
        &self,
        network: Option<&Network>,
        plan: &Plan,
        belongs: impl Fn(Purpose, &Port) -> bool,
        out: &mut Comparison,
    ) {
        for purpose in Purpose::ALL {
            let segment = plan.segment(purpose);
            let mut strays = self.ports_of(segment);
            strays.retain(|port| !belongs(purpose, port));
            for port in &strays {
                out.add_foreign(network, &segment.name, port.to_string());
            }
            // A name alone does not make it ours to change.
            if !strays.is_empty() && self.networks.iter().any(|found| found.is(segment)) {
                out.repairs.stray_ports.push((segment.clone(), strays));
            }
        }
        let is_ours =
            |found: &Object| Purpose::ALL.iter().any(|&it| plan.segment(it).name == found.name);
        for found in self
            .networks
            .iter()
            .filter(|it| it.vrf.as_ref() == Some(&plan.vrf.name) && !is_ours(it))
        {
            let member = format!("a foreign network with VNI {}", found.vni.map_or(0, |it| it.0));
            out.add_foreign(network, &plan.vrf.name, member);
        }
    }

    pub fn ports_of(&self, network: &Segment) -> BTreeSet<Port> {
        let on_switch = self.attachments.of(&network.name).flat_map(|(switch, attachment)| {
            attachment.ports.iter().map(|name| Port { switch: switch.clone(), name: name.clone() })
        });
        on_switch.collect()
    }

    fn shared_wall(&self, shared: &Shared) -> Wall {
        let (mut expected, mut actual) = (BTreeSet::new(), BTreeSet::new());
        for network in shared.both() {
            let sound = format!("{} keeps its ports apart", network.name);
            let found = self.networks.iter().find(|it| it.name == network.name);
            actual.insert(Object::flaw(found, network).unwrap_or_else(|| sound.clone()));
            expected.insert(sound);
        }
        Wall::compare(Vrf, "the shared networks", expected, actual)
    }
}

fn guests(books: &Books) -> HashMap<&NetworkId, Guests<'_>> {
    let mut all = HashMap::<_, Guests>::new();
    let moved: BTreeSet<_> = books.moved.iter().map(|it| &it.id).collect();
    for machine in books.guests() {
        for (seat, cabling) in machine.footprints() {
            let guests = all.entry(&seat.network_id).or_default();
            guests.ports.extend(&cabling.ports);
            guests.are_moving |= !machine.is_settled() || moved.contains(&machine.id);
        }
    }
    all
}
