//! What an edit lets pass, and only a commit refuses.

use std::collections::HashMap;

use super::layout::{self, ADDRESSES, NAT_RULES, ROUTERS, ROUTES, SECURITY_RULES, SERVICES};
use super::range::{self, Span};
use super::references;
use super::tree::Node;

pub const DEFAULT_METRIC: u16 = 10;

pub fn problems(config: &Node) -> Vec<String> {
    // A partial commit can leave out what its changes name.
    let dangling = references::check(config, &Node::default()).err();
    let mut problems = Vec::from_iter(dangling.map(|failure| failure.message));
    interfaces(config, &mut problems);
    config.list(ROUTERS).for_each(|router| routes(config, router, &mut problems));
    objects(config, &mut problems);
    rules(config, &mut problems);
    problems
}

fn interfaces(config: &Node, problems: &mut Vec<String>) {
    let (mut tags, mut addresses) = (HashMap::new(), HashMap::new());
    for layout::Interface { name, port, settings } in layout::interfaces(config) {
        match settings.value("tag").and_then(range::number) {
            None if name != port => problems.push(format!("{name} is missing 'tag'")),
            None => {}
            Some(tag) => problems.extend(
                (tags.insert((port, tag), name))
                    .map(|other| format!("Duplicate VLAN tag {tag} on {other} and {name}")),
            ),
        }
        for address in settings.keys("ip").filter_map(range::host) {
            if let Some(other) = addresses.insert(address, name) {
                problems.push(format!("Duplicate IP address {address} on {other} and {name}"));
            }
        }
    }
}

fn routes(config: &Node, router: &Node, problems: &mut Vec<String>) {
    let mut report = |why| problems.push(format!("In virtual-router {}: {why}", router.label()));
    let members = Vec::from_iter(router.keys("interface"));
    let mut connected = Vec::<(Span, &str)>::new();
    for interface in layout::interfaces(config).filter(|it| members.contains(&it.name)) {
        let name = interface.name;
        for subnet in interface.settings.keys("ip").filter_map(Span::subnet) {
            let clash = connected.iter().find(|(it, other)| *other != name && it.overlaps(subnet));
            if let Some((_, other)) = clash {
                report(format!("{name} has an overlapping subnet with {other}"));
            }
            connected.push((subnet, name));
        }
    }

    let mut taken = HashMap::new();
    for route in router.list(ROUTES) {
        let name = route.label();
        let Some(Span { first, last }) = route.value("destination").and_then(Span::subnet) else {
            report(format!("static route {name} is missing 'destination'"));
            continue;
        };
        let metric = route.value("metric").and_then(range::number).unwrap_or(DEFAULT_METRIC);
        if let Some(other) = taken.insert((first, last, metric), name) {
            report(format!("static routes {other} and {name} have one destination and metric"));
        }
        match route.value("interface") {
            Some(interface) if !members.contains(&interface) => {
                report(format!("static route {name} uses {interface}, which is not in it"));
            }
            None if route.list("nexthop").next().is_none() => {
                report(format!("static route {name} has neither interface nor next hop"));
            }
            _ => {}
        }
        if route.value("nexthop/next-vr") == Some(router.label()) {
            report(format!("static route {name} leads to its own router"));
        }
    }
}

fn objects(config: &Node, problems: &mut Vec<String>) {
    let values = [
        (ADDRESSES, &["ip-netmask", "ip-range", "ip-wildcard", "fqdn"][..]),
        (SERVICES, &["protocol/tcp/port", "protocol/udp/port"][..]),
    ];
    for (list, fields) in values {
        let blank = config.list(list).filter(|it| fields.iter().all(|tag| it.find(tag).is_none()));
        problems.extend(blank.map(|it| format!("{} is missing one of {fields:?}", it.label())));
    }
}

fn rules(config: &Node, problems: &mut Vec<String>) {
    let common = ["from", "to", "source", "destination", "service"];
    for (list, own) in [(SECURITY_RULES, &["application", "action"][..]), (NAT_RULES, &[][..])] {
        for rule in config.list(list) {
            let name = rule.label();
            for field in common.iter().chain(own) {
                if rule.find(field).is_none_or(|it| it.text.is_empty() && it.children.is_empty()) {
                    problems.push(format!("rules -> {name} is missing '{field}'"));
                } else if rule.keys(field).count() > 1 && rule.keys(field).any(|it| it == "any") {
                    problems.push(format!("rules -> {name} -> {field}: 'any' must stand alone"));
                }
            }
        }
    }
    let several = config.list(NAT_RULES).filter(|rule| rule.keys("to").count() > 1);
    problems.extend(several.map(|rule| format!("rules -> {} -> to takes one zone", rule.label())));
}
