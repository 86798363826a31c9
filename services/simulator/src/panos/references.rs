//! Objects name each other, and no edit may leave such a name dangling.

use std::collections::{HashMap, HashSet};

use super::layout::{
    self, ADDRESSES, IMPORTS, NAT_DESTINATION, NAT_INTERFACE, NAT_POOL, NAT_RULES, NAT_STATIC,
    ROUTERS, ROUTES, SECURITY_RULES, SERVICES, TAGS, ZONE_MEMBERS, ZONES,
};
use super::range::Span;
use super::reply::{Code, Failure};
use super::tree::Node;

pub const PREDEFINED_SERVICES: [(&str, &str); 2] =
    [("service-http", "80,8080"), ("service-https", "443")];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Target {
    Interface,
    ImportedInterface,
    Zone,
    Address,
    Service,
    Router,
    Tag,
}

/// The fields of a rule that name something. Those of translations occur only in NAT rules.
const RULE_FIELDS: [(&str, Target); 11] = [
    ("from", Target::Zone),
    ("to", Target::Zone),
    ("source", Target::Address),
    ("destination", Target::Address),
    ("service", Target::Service),
    ("tag", Target::Tag),
    ("to-interface", Target::Interface),
    (NAT_INTERFACE, Target::Interface),
    (NAT_POOL, Target::Address),
    (NAT_STATIC, Target::Address),
    (NAT_DESTINATION, Target::Address),
];

fn defined(config: &Node) -> HashSet<(Target, &str)> {
    let lists = [
        (Target::ImportedInterface, IMPORTS),
        (Target::Zone, ZONES),
        (Target::Address, ADDRESSES),
        (Target::Service, SERVICES),
        (Target::Router, ROUTERS),
        (Target::Tag, TAGS),
    ];
    let listed = lists.map(|(target, list)| config.keys(list).map(move |name| (target, name)));
    let interfaces = layout::interfaces(config).map(|it| (Target::Interface, it.name));
    listed.into_iter().flatten().chain(interfaces).collect()
}

fn is_built_in(field: &str, target: Target, name: &str) -> bool {
    let any = name == "any" && !field.contains('/');
    match target {
        Target::Address => any || Span::literal(name).is_some(),
        Target::Service => {
            any || name == "application-default"
                || PREDEFINED_SERVICES.iter().any(|(known, _)| *known == name)
        }
        Target::Zone => any,
        _ => any && field == "to-interface",
    }
}

/// `before` tells a name that was just deleted from one that never existed.
pub fn check(config: &Node, before: &Node) -> Result<(), Failure> {
    let known = defined(config);
    let resolve = |holder: &Node, field: &str, target: Target| {
        let text = holder.value(field).filter(|text| !text.is_empty());
        let dangles =
            |name: &&str| !known.contains(&(target, *name)) && !is_built_in(field, target, name);
        let Some(name) = holder.keys(field).chain(text).find(dangles) else { return Ok(()) };
        let place = format!("{} -> {}", holder.label(), field.replace('/', " -> "));
        Err(if defined(before).contains(&(target, name)) {
            let why = format!("{name} cannot be deleted because of references from: {place}");
            Failure::new(Code::Referenced, why)
        } else {
            Failure::invalid(format!("{place} '{name}' is not a valid reference"))
        })
    };

    resolve(config, IMPORTS, Target::Interface)?;
    for zone in config.list(ZONES) {
        resolve(zone, ZONE_MEMBERS, Target::ImportedInterface)?;
    }
    for router in config.list(ROUTERS) {
        resolve(router, "interface", Target::Interface)?;
        for route in router.list(ROUTES) {
            resolve(route, "interface", Target::Interface)?;
            resolve(route, "nexthop/next-vr", Target::Router)?;
        }
    }
    for object in config.list(ADDRESSES).chain(config.list(SERVICES)) {
        resolve(object, "tag", Target::Tag)?;
    }
    for rule in config.list(SECURITY_RULES).chain(config.list(NAT_RULES)) {
        RULE_FIELDS.iter().try_for_each(|(field, target)| resolve(rule, field, *target))?;
    }
    check_interfaces(config)
}

fn check_interfaces(config: &Node) -> Result<(), Failure> {
    for layout::Interface { name, port, .. } in layout::interfaces(config) {
        if name.split('.').next() != Some(port) {
            return Err(Failure::invalid(format!("{name} is not a subinterface of {port}")));
        }
    }
    for (list, field) in [(ZONES, ZONE_MEMBERS), (ROUTERS, "interface")] {
        let mut holders = HashMap::new();
        for holder in config.list(list) {
            for interface in holder.keys(field) {
                if let Some(other) = holders.insert(interface, holder.label()) {
                    let name = holder.label();
                    let why = format!("{name} -> '{interface}' is already in use by {other}");
                    return Err(Failure::invalid(why));
                }
            }
        }
    }
    Ok(())
}
