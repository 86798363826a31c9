//! What may stand where in the configuration. Every edit is held against it.

use std::collections::{HashMap, HashSet};
use std::net::Ipv4Addr;

use self::Shape::{Choice, Entries, Fields, Members, Text};
use super::range::{self, Span};
use super::reply::Failure;
use super::tree::Node;

type Test = fn(&str) -> bool;

#[derive(Clone, Copy)]
enum Shape {
    Text(Test),
    Members,
    /// The test is that of their names.
    Entries(Test, &'static Shape),
    Fields(&'static [(&'static str, Shape)]),
    /// Like `Fields`, but the first so many exclude each other.
    Choice(usize, &'static [(&'static str, Shape)]),
}

const EMPTY: Shape = Fields(&[]);
/// What it must name is checked with the other references.
const REFERENCE: Shape = Text(|text| !text.is_empty());
const NOTE: Shape = Text(|text| text.chars().count() <= 1023);
const YES_NO: Shape = Text(|text| matches!(text, "yes" | "no"));
const POSITIVE: Shape = Text(|text| within(text, 1, u16::MAX));
const IP: Shape = Entries(|name| Span::subnet(name).is_some(), &EMPTY);

const UNIT: Shape = Fields(&[
    ("tag", Text(|text| within(text, 1, 4094))),
    ("ip", IP),
    ("comment", NOTE),
    ("mtu", Text(|text| within(text, 576, 9216))),
]);

const PORT: Shape = Fields(&[
    ("layer3", Fields(&[("ip", IP), ("mtu", POSITIVE), ("units", Entries(is_unit, &UNIT))])),
    ("comment", NOTE),
]);

const NEXT_HOP: Shape = Choice(
    3,
    &[
        ("ip-address", Text(|text| text.parse::<Ipv4Addr>().is_ok())),
        ("next-vr", REFERENCE),
        ("discard", EMPTY),
    ],
);

const ROUTE: Shape = Fields(&[
    ("destination", Text(|text| Span::subnet(text).is_some())),
    ("interface", REFERENCE),
    ("nexthop", NEXT_HOP),
    ("metric", POSITIVE),
    ("admin-dist", Text(|text| within(text, 10, 240))),
]);

const ROUTER: Shape = Fields(&[
    ("interface", Members),
    ("routing-table", Fields(&[("ip", Fields(&[("static-route", Entries(is_short, &ROUTE))]))])),
]);

const ZONE: Shape =
    Fields(&[("network", Fields(&[("layer3", Members)])), ("enable-user-identification", YES_NO)]);

const ADDRESS: Shape = Choice(
    4,
    &[
        ("ip-netmask", Text(|text| Span::subnet(text).is_some())),
        ("ip-range", Text(|text| Span::range(text).is_some())),
        ("ip-wildcard", Text(is_wildcard)),
        ("fqdn", Text(|text| is_name(text, 255, "-_."))),
        ("description", NOTE),
        ("tag", Members),
    ],
);

const PORT_LIST: Shape = Text(|text| text.len() <= 1023 && range::ports(text).is_some());
const PORTS: Shape = Fields(&[("port", PORT_LIST), ("source-port", PORT_LIST)]);
const SERVICE: Shape = Fields(&[
    ("protocol", Choice(2, &[("tcp", PORTS), ("udp", PORTS)])),
    ("description", NOTE),
    ("tag", Members),
]);

const ACTIONS: [&str; 6] = ["allow", "deny", "drop", "reset-client", "reset-server", "reset-both"];

const SECURITY_RULE: Shape = Fields(&[
    ("from", Members),
    ("to", Members),
    ("source", Members),
    ("destination", Members),
    ("source-user", Members),
    ("application", Members),
    ("service", Members),
    ("category", Members),
    ("source-hip", Members),
    ("destination-hip", Members),
    ("tag", Members),
    ("action", Text(|text| ACTIONS.contains(&text))),
    ("rule-type", Text(|text| matches!(text, "universal" | "intrazone" | "interzone"))),
    ("negate-source", YES_NO),
    ("negate-destination", YES_NO),
    ("disabled", YES_NO),
    ("log-start", YES_NO),
    ("log-end", YES_NO),
    ("description", NOTE),
]);

const DYNAMIC: Shape = Choice(
    2,
    &[
        ("translated-address", Members),
        ("interface-address", Fields(&[("interface", REFERENCE), ("ip", REFERENCE)])),
    ],
);
const STATIC: Shape = Fields(&[("translated-address", REFERENCE), ("bi-directional", YES_NO)]);

const NAT_RULE: Shape = Fields(&[
    ("from", Members),
    ("to", Members),
    ("source", Members),
    ("destination", Members),
    ("service", REFERENCE),
    ("to-interface", REFERENCE),
    ("nat-type", Text(|text| text == "ipv4")),
    ("source-translation", Choice(2, &[("dynamic-ip-and-port", DYNAMIC), ("static-ip", STATIC)])),
    (
        "destination-translation",
        Fields(&[("translated-address", REFERENCE), ("translated-port", POSITIVE)]),
    ),
    ("tag", Members),
    ("disabled", YES_NO),
    ("description", NOTE),
]);

const TAG: Shape = Fields(&[("color", REFERENCE), ("comments", NOTE)]);

const VSYS: Shape = Fields(&[
    ("import", Fields(&[("network", Fields(&[("interface", Members)]))])),
    ("zone", Entries(is_short, &ZONE)),
    ("tag", Entries(|name| (1..=127).contains(&name.len()) && !name.contains('\''), &TAG)),
    ("address", Entries(|name| is_name(name, 63, " -_"), &ADDRESS)),
    ("service", Entries(is_long, &SERVICE)),
    (
        "rulebase",
        Fields(&[
            ("security", Fields(&[("rules", Entries(is_long, &SECURITY_RULE))])),
            ("nat", Fields(&[("rules", Entries(is_long, &NAT_RULE))])),
        ]),
    ),
]);

const NETWORK: Shape = Fields(&[
    ("interface", Fields(&[("ethernet", Entries(is_port, &PORT))])),
    ("virtual-router", Entries(is_short, &ROUTER)),
]);
const DEVICE: Shape =
    Fields(&[("network", NETWORK), ("vsys", Entries(|name| name == "vsys1", &VSYS))]);
const CONFIG: Shape =
    Fields(&[("devices", Entries(|name| name == "localhost.localdomain", &DEVICE))]);

fn within(text: &str, least: u16, most: u16) -> bool {
    range::number(text).is_some_and(|number| (least..=most).contains(&number))
}

fn is_name(name: &str, longest: usize, punctuation: &str) -> bool {
    name.len() <= longest
        && name != "any"
        && name.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn is_short(name: &str) -> bool {
    is_name(name, 31, " -_.")
}

fn is_long(name: &str) -> bool {
    is_name(name, 63, " -_.")
}

fn is_port(name: &str) -> bool {
    name.strip_prefix("ethernet1/").is_some_and(|number| within(number, 1, 24))
}

fn is_unit(name: &str) -> bool {
    name.split_once('.').is_some_and(|(port, unit)| is_port(port) && within(unit, 1, 9999))
}

fn is_wildcard(text: &str) -> bool {
    let is_address = |text: &str| text.parse::<Ipv4Addr>().is_ok();
    text.split_once('/').is_some_and(|(address, mask)| is_address(address) && is_address(mask))
}

/// Checks whatever `config` does not share with `checked`.
pub fn check(config: &Node, checked: &Node) -> Result<(), Failure> {
    conforms(config, checked, CONFIG).map_err(Failure::invalid)
}

fn conforms(node: &Node, checked: &Node, shape: Shape) -> Result<(), String> {
    let valid = match shape {
        Text(test) => test(&node.text),
        _ => node.text.is_empty(),
    };
    if !valid {
        return Err(format!("'{}' is invalid", node.text));
    }
    if let Choice(count, fields) = shape
        && fields.iter().take(count).filter(|(tag, _)| node.find(tag).is_some()).count() > 1
    {
        return Err("holds elements that exclude each other".into());
    }
    let earlier: HashMap<_, _> = checked.children.iter().map(|it| (it.identity(), it)).collect();
    let (nothing, mut seen) = (Node::default(), HashSet::new());
    for child in &node.children {
        let label = child.label();
        if !seen.insert(child.identity()) {
            return Err(format!("{label} is already in use"));
        }
        let before = earlier.get(&child.identity()).copied();
        if before != Some(child) {
            let before = before.map_or(&nothing, |it| &**it);
            conforms(child, before, shape_of(child, shape)?)
                .map_err(|why| format!("{label} -> {why}"))?;
        }
    }
    Ok(())
}

fn shape_of(child: &Node, parent: Shape) -> Result<Shape, String> {
    let shape = match (parent, child.tag.as_str(), &child.name) {
        (Members, "member", None) => Some(REFERENCE),
        (Entries(test, shape), "entry", Some(name)) if test(name) => Some(*shape),
        (Entries(..), "entry", Some(name)) => return Err(format!("'{name}' is not a valid name")),
        (Fields(fields) | Choice(_, fields), tag, None) => {
            fields.iter().find(|(known, _)| *known == tag).map(|(_, shape)| *shape)
        }
        _ => None,
    };
    shape.ok_or_else(|| format!("{} unexpected here", child.tag))
}
