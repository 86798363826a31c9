//! A configuration with its names resolved, ready to be asked about packets.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use serde::Deserialize;

use super::layout::{
    self, ADDRESSES, NAT_DESTINATION, NAT_INTERFACE, NAT_POOL, NAT_RULES, NAT_STATIC, ROUTERS,
    ROUTES, SECURITY_RULES, SERVICES, ZONE_MEMBERS, ZONES,
};
use super::range::{self, Span};
use super::references::PREDEFINED_SERVICES;
use super::tree::Node;
use super::validation::DEFAULT_METRIC;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Icmp,
}

pub struct Policy {
    pub interfaces: Vec<Interface>,
    /// Each router's usable routes, the preferred ones first.
    pub routers: HashMap<String, Vec<Route>>,
    pub security: Vec<(Rule, Action)>,
    pub nat: Vec<(Rule, Translation)>,
}

pub struct Interface {
    pub name: String,
    pub port: String,
    pub tag: Option<u16>,
    pub address: Option<Ipv4Addr>,
    pub subnets: Vec<Span>,
    pub zone: Option<String>,
    pub router: Option<String>,
}

pub struct Route {
    pub destination: Span,
    metric: u16,
    pub hop: Hop,
}

pub enum Hop {
    /// An index into `interfaces`.
    Out(usize),
    Router(String),
    Discard,
}

/// What an enabled rule matches.
pub struct Rule {
    pub name: String,
    pub from: Vec<String>,
    pub to: Vec<String>,
    /// Set if it applies only within a zone, or only between zones.
    pub within_zone: Option<bool>,
    pub source: Addresses,
    pub destination: Addresses,
    /// `None` is any.
    pub services: Option<Vec<(Protocol, RangeInclusive<u16>)>>,
}

pub struct Addresses {
    pub spans: Vec<Span>,
    pub negated: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Allow,
    Block,
}

pub struct Translation {
    pub to_interface: Option<String>,
    pub source: Option<Ipv4Addr>,
    pub destination: Option<Ipv4Addr>,
}

impl Policy {
    pub fn of(config: &Node) -> Self {
        let interfaces = interfaces(config);
        let objects = Objects {
            addresses: config.list(ADDRESSES).map(|it| (it.label(), it)).collect(),
            services: config.list(SERVICES).map(|it| (it.label(), it)).collect(),
        };
        let enabled = |list| config.list(list).filter(|it| it.value("disabled") != Some("yes"));
        let security = enabled(SECURITY_RULES).map(|rule| {
            let allows = rule.value("action") == Some("allow");
            (objects.rule(rule), if allows { Action::Allow } else { Action::Block })
        });
        let nat =
            enabled(NAT_RULES).map(|it| (objects.rule(it), objects.translation(it, &interfaces)));
        let routers = config.list(ROUTERS).map(|it| (it.label().into(), routes(it, &interfaces)));
        Self {
            routers: routers.collect(),
            security: security.collect(),
            nat: nat.collect(),
            interfaces,
        }
    }
}

fn interfaces(config: &Node) -> Vec<Interface> {
    let [zones, routers] = [(ZONES, ZONE_MEMBERS), (ROUTERS, "interface")].map(|(list, field)| {
        let held = config.list(list).flat_map(|it| it.keys(field).map(|name| (name, it.label())));
        held.collect::<HashMap<_, _>>()
    });
    let interface = |layout::Interface { name, port, settings }| Interface {
        name: name.into(),
        port: port.into(),
        tag: settings.value("tag").and_then(range::number),
        address: settings.keys("ip").find_map(range::host),
        subnets: settings.keys("ip").filter_map(Span::subnet).collect(),
        zone: zones.get(name).map(|zone| zone.to_string()),
        router: routers.get(name).map(|router| router.to_string()),
    };
    layout::interfaces(config).map(interface).collect()
}

fn routes(router: &Node, interfaces: &[Interface]) -> Vec<Route> {
    let is_own = |(_, it): &(usize, &Interface)| it.router.as_deref() == Some(router.label());
    let own = Vec::from_iter(interfaces.iter().enumerate().filter(is_own));
    let connected = own.iter().flat_map(|&(index, it)| {
        it.subnets.iter().map(move |&destination| Route {
            destination,
            metric: 0,
            hop: Hop::Out(index),
        })
    });
    let configured = router.list(ROUTES).filter_map(|route| {
        let hop = if let Some(next) = route.value("nexthop/next-vr") {
            Hop::Router(next.into())
        } else if route.find("nexthop/discard").is_some() {
            Hop::Discard
        } else {
            // A route whose next hop is on none of the router's subnets is not installed.
            let gateway = route.value("nexthop/ip-address").and_then(range::host);
            let (index, _) = own.iter().find(|(_, it)| {
                route.value("interface").is_none_or(|name| name == it.name)
                    && gateway.is_none_or(|hop| it.subnets.iter().any(|net| net.contains(hop)))
            })?;
            Hop::Out(*index)
        };
        let metric = route.value("metric").and_then(range::number).unwrap_or(DEFAULT_METRIC);
        Some(Route { destination: Span::subnet(route.value("destination")?)?, metric, hop })
    });
    let mut routes = Vec::from_iter(connected.chain(configured));
    routes.sort_by_key(|route| (route.destination.width(), route.metric));
    routes
}

struct Objects<'a> {
    addresses: HashMap<&'a str, &'a Node>,
    services: HashMap<&'a str, &'a Node>,
}

impl Objects<'_> {
    fn rule(&self, rule: &Node) -> Rule {
        let addresses = |field: &str| Addresses {
            spans: rule.keys(field).filter_map(|name| self.span(name)).collect(),
            negated: rule.value(&format!("negate-{field}")) == Some("yes"),
        };
        // A NAT rule names its service as text. Applications are not told apart.
        let services = Vec::from_iter(rule.keys("service").chain(rule.value("service")));
        let is_any = services.iter().any(|name| matches!(*name, "any" | "application-default"));
        let kind = rule.value("rule-type").filter(|kind| *kind != "universal");
        Rule {
            name: rule.label().into(),
            from: rule.keys("from").map(String::from).collect(),
            to: rule.keys("to").map(String::from).collect(),
            within_zone: kind.map(|kind| kind == "intrazone"),
            source: addresses("source"),
            destination: addresses("destination"),
            services: (!is_any).then(|| services.iter().flat_map(|it| self.ports(it)).collect()),
        }
    }

    fn translation(&self, rule: &Node, interfaces: &[Interface]) -> Translation {
        let first = |name: Option<&str>| Some(self.span(name?)?.first);
        let interface = interfaces.iter().find(|it| Some(&*it.name) == rule.value(NAT_INTERFACE));
        let source = first(rule.keys(NAT_POOL).next().or(rule.value(NAT_STATIC)));
        Translation {
            to_interface: rule.value("to-interface").filter(|it| *it != "any").map(String::from),
            source: source.or_else(|| interface?.address),
            destination: first(rule.value(NAT_DESTINATION)),
        }
    }

    /// Names of hosts, and wildcard masks, match nothing.
    fn span(&self, name: &str) -> Option<Span> {
        match self.addresses.get(name) {
            Some(object) => Span::literal(object.value("ip-netmask").or(object.value("ip-range"))?),
            None if name == "any" => Some(Span::ALL),
            None => Span::literal(name),
        }
    }

    fn ports(&self, name: &str) -> Vec<(Protocol, RangeInclusive<u16>)> {
        let list = |field| self.services.get(name).and_then(|service| service.value(field));
        let predefined = PREDEFINED_SERVICES.iter().find(|(known, _)| *known == name);
        let tcp = list("protocol/tcp/port").or(predefined.map(|(_, ports)| *ports));
        let lists = [(Protocol::Tcp, tcp), (Protocol::Udp, list("protocol/udp/port"))];
        let ranges = lists.into_iter().flat_map(|(protocol, list)| {
            list.and_then(range::ports).into_iter().flatten().map(move |ports| (protocol, ports))
        });
        ranges.collect()
    }
}
