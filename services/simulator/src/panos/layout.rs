//! Where each kind of object lives, and what an operator put there before the first tenant.

use super::tree::Node;

// The schema admits one device and one virtual system, so their names need not be given.
pub const ETHERNET: &str = "devices/entry/network/interface/ethernet";
pub const ROUTERS: &str = "devices/entry/network/virtual-router";
pub const IMPORTS: &str = "devices/entry/vsys/entry/import/network/interface";
pub const ZONES: &str = "devices/entry/vsys/entry/zone";
pub const TAGS: &str = "devices/entry/vsys/entry/tag";
pub const ADDRESSES: &str = "devices/entry/vsys/entry/address";
pub const SERVICES: &str = "devices/entry/vsys/entry/service";
pub const SECURITY_RULES: &str = "devices/entry/vsys/entry/rulebase/security/rules";
pub const NAT_RULES: &str = "devices/entry/vsys/entry/rulebase/nat/rules";

/// Below a router.
pub const ROUTES: &str = "routing-table/ip/static-route";
/// Below a zone.
pub const ZONE_MEMBERS: &str = "network/layer3";
/// Below a NAT rule.
pub const NAT_POOL: &str = "source-translation/dynamic-ip-and-port/translated-address";
pub const NAT_INTERFACE: &str =
    "source-translation/dynamic-ip-and-port/interface-address/interface";
pub const NAT_STATIC: &str = "source-translation/static-ip/translated-address";
pub const NAT_DESTINATION: &str = "destination-translation/translated-address";

pub const FABRIC_PORT: &str = "ethernet1/1";
pub const VPC_PORT: &str = "ethernet1/2";

/// A routed port, or one of its subinterfaces.
pub struct Interface<'a> {
    pub name: &'a str,
    pub port: &'a str,
    /// The node that holds `ip` and `tag`.
    pub settings: &'a Node,
}

pub fn interfaces(config: &Node) -> impl Iterator<Item = Interface<'_>> {
    config.list(ETHERNET).flat_map(|entry| {
        let port = entry.label();
        let whole = entry.find("layer3").map(|settings| Interface { name: port, port, settings });
        let units = entry.list("layer3/units");
        let units = units.map(move |unit| Interface { name: unit.label(), port, settings: unit });
        whole.into_iter().chain(units)
    })
}

pub fn prepared() -> Node {
    let mut config = Node::parse(include_str!("prepared.xml")).unwrap_or_default();
    super::edit::identify_rules(&mut config, &Node::default());
    config
}
