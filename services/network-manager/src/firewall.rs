//! What the firewall should hold for one link.
//!
//! Each link has two subinterfaces, two zones and a router of its own. So tenants' VPCs may share
//! addresses, and no rule of one tenant can match another's traffic.

use std::{collections::BTreeSet, iter};

use ipnet::Ipv4Net;

use crate::{
    config::PanosConfig,
    drivers::panos::{Element, Shelf, Shelves},
    model::{Action, Direction, Network, Plan, Policy, Purpose, Rule, Vni, Vpc},
};

const ANY: &str = "any";
/// What lies beyond the egress interface under these is the site's own, and not the internet.
const PRIVATE: [&str; 5] =
    ["10.0.0.0/8", "100.64.0.0/10", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16"];

/// A network that has, or had, a way through the firewall.
#[derive(Clone, Copy)]
pub struct Linked<'a> {
    pub plan: &'a Plan,
    pub vpc: &'a Vpc,
    /// `None` while the link is taken down.
    pub policy: Option<&'a Policy>,
}

#[derive(Clone)]
pub struct Design {
    /// Begins the name of each object. A VRF's VNI has one holder.
    prefix: String,
    /// Towards the fabric, and towards the portal.
    interfaces: [String; 2],
    pub objects: Shelves,
}

/// One end of a rule.
struct Side<'a> {
    zones: &'a [&'a str],
    addresses: Vec<String>,
}

impl<'a> Linked<'a> {
    pub fn of(network: &'a Network) -> Option<Self> {
        let link = network.link.as_ref().filter(|link| link.policy.is_some())?;
        Some(Self { plan: network.plan.as_ref()?, vpc: &link.vpc, policy: link.wanted() })
    }
}

impl Design {
    pub fn new(config: &PanosConfig, Linked { plan, vpc, policy }: Linked) -> Self {
        let trunks = [&config.fabric_interface, &config.portal_interface];
        let mut design = Self {
            prefix: prefix(plan.vrf.vni),
            interfaces: trunks.map(|trunk| format!("{trunk}.{}", plan.reserved.vlan.0)),
            objects: Shelves::default(),
        };
        if let Some(policy) = policy {
            let egress = config.egress.as_ref().filter(|_| policy.egress_nat);
            design.add_plumbing(plan, vpc, egress.map(|egress| &*egress.router));
            design.add_rules(&policy.rules, egress.map(|egress| &*egress.zone));
            if let Some(egress) = egress {
                design.add_nat(plan, &egress.zone, egress.address.to_string());
            }
        }
        design
    }

    /// Nothing at all, in place of a link of which only the firewall still knows.
    pub fn removal(vni: Vni, running: &Shelves) -> Self {
        let mut design = Self {
            prefix: prefix(vni),
            interfaces: Default::default(),
            objects: Shelves::default(),
        };
        design.interfaces = [Shelf::FabricInterfaces, Shelf::PortalInterfaces].map(|shelf| {
            let found = running.on(shelf).iter().find(|it| design.owns(running, shelf, it));
            found.map_or("", Element::key).to_owned()
        });
        design
    }

    /// Whether we made it for this link. `shelves` is where it was found.
    pub fn owns(&self, shelves: &Shelves, shelf: Shelf, found: &Element) -> bool {
        let key = found.key();
        match shelf {
            // These are named by their VLAN, and so carry our mark in a comment.
            Shelf::FabricInterfaces | Shelf::PortalInterfaces => {
                found.text_at("comment").starts_with(&self.prefix)
            }
            Shelf::Imports => {
                self.interfaces.iter().any(|ours| ours == key) && self.obstacle(shelves).is_none()
            }
            _ => key.starts_with(&self.prefix),
        }
    }

    /// An interface of someone else's on our VLAN.
    pub fn obstacle(&self, shelves: &Shelves) -> Option<&str> {
        let places =
            iter::zip([Shelf::FabricInterfaces, Shelf::PortalInterfaces], &self.interfaces);
        let mut found =
            places.filter_map(|(shelf, name)| Some((shelf, shelves.get(shelf, name)?, name)));
        found.find(|(shelf, it, _)| !self.owns(shelves, *shelf, it)).map(|(.., name)| name.as_str())
    }

    /// Ours that should not be there, in the order of deleting.
    pub fn leftovers<'a>(&'a self, shelves: &'a Shelves) -> impl Iterator<Item = (Shelf, &'a str)> {
        let ours = shelves.iter().rev().filter(|&(shelf, it)| self.owns(shelves, shelf, it));
        let ours = ours.map(|(shelf, it)| (shelf, it.key()));
        ours.filter(|&(shelf, key)| self.objects.get(shelf, key).is_none())
    }

    pub fn rule_names(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.objects.on(Shelf::SecurityRules).iter().map(Element::key)
    }

    /// The first rule that matches decides, so their order counts.
    pub fn is_in_order(&self, shelves: &Shelves) -> bool {
        self.present_rules(shelves).eq(self.rule_names())
    }

    pub fn present_rules<'a>(&'a self, shelves: &'a Shelves) -> impl Iterator<Item = &'a str> {
        let found = shelves.on(Shelf::SecurityRules).iter().map(Element::key);
        found.filter(|name| name.starts_with(&self.prefix))
    }

    /// Whether someone else's rule allows traffic of our zones before our last rule has its say.
    /// A rule that denies is left where it is: it may be an operator's emergency brake.
    pub fn is_overruled(&self, shelves: &Shelves) -> bool {
        let Some(last) = self.rule_names().next_back() else { return false };
        let mut above =
            shelves.on(Shelf::SecurityRules).iter().take_while(|rule| rule.key() != last);
        above.any(|rule| self.is_opened_by(rule))
    }

    /// The first rule that ours must precede. The operator's narrower denials thus stay in force.
    pub fn rival<'a>(&self, shelves: &'a Shelves) -> Option<&'a str> {
        let is_new = self.present_rules(shelves).next().is_none();
        let denies_all = |rule: &Element| {
            ["from", "to", "source", "destination", "application"]
                .iter()
                .all(|tag| rule.keys_at(tag).eq([ANY]))
                && rule.keys_at("service").all(|it| [ANY, "application-default"].contains(&it))
        };
        let mut rules = shelves.on(Shelf::SecurityRules).iter();
        rules.find(|rule| self.is_opened_by(rule) || is_new && denies_all(rule)).map(Element::key)
    }

    fn is_opened_by(&self, rule: &Element) -> bool {
        let mut zones = rule.keys_at("from").chain(rule.keys_at("to"));
        !rule.key().starts_with(&self.prefix)
            && rule.text_at("action") == "allow"
            && rule.text_at("disabled") != "yes"
            && zones.any(|zone| zone == ANY || zone.starts_with(&self.prefix))
    }

    pub fn is_met_by(&self, shelves: &Shelves) -> bool {
        self.objects.iter().all(|(shelf, wanted)| shelves.has(shelf, wanted))
            && self.leftovers(shelves).next().is_none()
            && self.is_in_order(shelves)
            && !self.is_overruled(shelves)
    }

    fn name(&self, suffix: &str) -> String {
        format!("{}{suffix}", self.prefix)
    }

    fn add_plumbing(&mut self, plan: &Plan, vpc: &Vpc, egress_router: Option<&str>) {
        let [to_fabric, to_portal] = self.interfaces.clone();
        let [ours, portals] = plan.handoff();
        let sides = [
            (
                Shelf::FabricInterfaces,
                "gpu",
                &to_fabric,
                plan.firewall_address(),
                plan.layout.block(),
            ),
            (Shelf::PortalInterfaces, "vpc", &to_portal, ours, vpc.cidr),
        ];
        let next_hops = [plan.layout.gateway(Purpose::Reserved), portals];

        let mut routes = Vec::new();
        for ((shelf, side, interface, address, behind), next_hop) in iter::zip(sides, next_hops) {
            let name = self.name(side);
            let unit = [
                Element::leaf("comment", &name),
                Element::leaf("tag", plan.reserved.vlan.0),
                Element::node("ip", [Element::entry(address, [])]),
            ];
            let zone = Element::entry(&name, [Element::members("network/layer3", [interface])]);
            self.objects.put(shelf, [Element::entry(interface, unit)]);
            self.objects.put(Shelf::Imports, [Element::leaf("member", interface)]);
            self.objects.put(Shelf::Zones, [zone]);
            self.objects.put(
                Shelf::Addresses,
                [Element::entry(&name, [Element::leaf("ip-netmask", behind)])],
            );
            let via = [
                Element::leaf("interface", interface),
                Element::leaf("nexthop/ip-address", next_hop.addr()),
            ];
            routes.push(route(&name, behind, via));
        }
        let onwards =
            |router| route(&self.name("internet"), Ipv4Net::default(), [next_router(router)]);
        routes.extend(egress_router.map(onwards));
        let router = [
            Element::members("interface", [to_fabric, to_portal]),
            Element::node("routing-table/ip/static-route", routes),
        ];
        self.objects.put(Shelf::Routers, [Element::entry(self.name("router"), router)]);
    }

    /// The tenant's own rules and what a link allows, between walls that they cannot open.
    fn add_rules(&mut self, own: &[Rule], egress_zone: Option<&str>) {
        let (gpu, vpc) = (self.name("gpu"), self.name("vpc"));
        let outside: Vec<_> = iter::once(&*vpc).chain(egress_zone).collect();
        let side = |zones, address: &str| Side { zones, addresses: vec![address.to_owned()] };
        let (in_gpu, in_vpc, in_both) = ([&*gpu], [&*vpc], [&*gpu, &*vpc]);
        let (nodes, portal) = (side(&in_gpu, &gpu), side(&in_vpc, &vpc));

        let mut rules = Vec::new();
        if egress_zone.is_some() {
            let site = Side { zones: &outside[1..], addresses: PRIVATE.map(String::from).into() };
            rules.push(rule(&self.name("wall-site"), Action::Deny, &nodes, &site, ANY));
        }
        for (number, Rule { action, direction, service, remote, .. }) in iter::zip(1.., own) {
            let name = self.name(&format!("rule-{number}"));
            if let Some((protocol, ports)) = service {
                let path = format!("protocol/{}/port", <&str>::from(protocol));
                self.objects
                    .put(Shelf::Services, [Element::entry(&name, [Element::leaf(&path, ports)])]);
            }
            let service = if service.is_some() { &name } else { ANY };
            let remote = |otherwise: &str| remote.map_or(otherwise.to_owned(), |it| it.to_string());
            rules.push(match direction {
                Direction::Inbound => {
                    rule(&name, *action, &side(&in_vpc, &remote(&vpc)), &nodes, service)
                }
                Direction::Outbound => {
                    rule(&name, *action, &nodes, &side(&outside, &remote(ANY)), service)
                }
            });
        }

        let fixed = |suffix, action, from: &Side, to: &Side| {
            rule(&self.name(suffix), action, from, to, ANY)
        };
        let (ours, anywhere) = (side(&in_both, ANY), side(&[ANY], ANY));
        rules.push(fixed("to-vpc", Action::Allow, &nodes, &portal));
        rules.push(fixed("from-vpc", Action::Allow, &portal, &nodes));
        if egress_zone.is_some() {
            rules.push(fixed("egress", Action::Allow, &nodes, &side(&outside[1..], ANY)));
        }
        rules.push(fixed("wall-out", Action::Deny, &ours, &anywhere));
        rules.push(fixed("wall-in", Action::Deny, &anywhere, &ours));
        self.objects.put(Shelf::SecurityRules, rules);
    }

    fn add_nat(&mut self, plan: &Plan, zone: &str, address: String) {
        let back =
            route(&self.name("return"), plan.layout.block(), [next_router(&self.name("router"))]);
        let nat = [
            Element::members("from", [self.name("gpu")]),
            Element::members("to", [zone]),
            Element::members("source", [self.name("gpu")]),
            Element::members("destination", [ANY]),
            Element::leaf("service", ANY),
            Element::members(
                "source-translation/dynamic-ip-and-port/translated-address",
                [address],
            ),
        ];
        self.objects.put(Shelf::ReturnRoutes, [back]);
        self.objects.put(Shelf::NatRules, [Element::entry(self.name("egress"), nat)]);
    }
}

fn prefix(vni: Vni) -> String {
    format!("gpuaas-{}-", vni.0)
}

/// The VRFs that have a link there.
pub fn links_on(shelves: &Shelves) -> BTreeSet<Vni> {
    let vni = |name: &str| name.strip_prefix("gpuaas-")?.split_once('-')?.0.parse().ok().map(Vni);
    shelves.iter().filter_map(|(_, object)| vni(object.key())).collect()
}

fn route(name: &str, destination: Ipv4Net, via: impl IntoIterator<Item = Element>) -> Element {
    Element::entry(name, iter::once(Element::leaf("destination", destination)).chain(via))
}

fn next_router(name: &str) -> Element {
    Element::leaf("nexthop/next-vr", name)
}

fn rule(name: &str, action: Action, from: &Side, to: &Side, service: &str) -> Element {
    let unrestricted =
        ["source-user", "application", "category"].map(|tag| Element::members(tag, [ANY]));
    let settings = [
        Element::members("from", from.zones),
        Element::members("source", &from.addresses),
        Element::members("to", to.zones),
        Element::members("destination", &to.addresses),
        Element::members("service", [service]),
        Element::leaf("action", action),
        Element::leaf("log-end", "yes"),
    ];
    Element::entry(name, settings.into_iter().chain(unrestricted))
}
