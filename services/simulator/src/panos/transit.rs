//! Where the fabric meets the firewall, and which VRFs the firewall thereby joins.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use super::layout::FABRIC_PORT;
use super::policy::{Interface, Policy, Protocol, Rule};
use super::range::Span;
use super::trace::{Packet, Verdict};
use crate::inventory::{FIREWALL_LINKS, MachineId};
use crate::ndfc::Network;
use crate::world::World;

/// Each subinterface that the fabric really delivers a VRF's packets to, with that VRF.
fn entrances(world: &World) -> Vec<(&str, &Interface)> {
    let carried = FIREWALL_LINKS.into_iter().flat_map(|link| world.ndfc.networks_at(link));
    let mut entrances = Vec::from_iter(carried.filter_map(|(vlan, network)| {
        Some((network.vrf.as_deref()?, world.panos.policy().subinterface(FABRIC_PORT, vlan)?))
    }));
    entrances.sort_by_key(|&(vrf, interface)| (vrf, interface.tag));
    entrances.dedup_by_key(|&mut (vrf, interface)| (vrf, interface.tag));
    entrances
}

fn subnet(network: &Network) -> Option<Span> {
    Span::subnet(network.config.get("gatewayIpAddress")?)
}

/// An address of the machine's worker subnet, which is its largest, clear of the gateway.
pub fn address_of(world: &World, id: MachineId) -> Option<Ipv4Addr> {
    let subnet = world.ndfc.networks_on(id).filter_map(subnet).max_by_key(|it| it.width())?;
    let host = 2 + u32::try_from(id.index()).ok()?.checked_rem(subnet.width().checked_sub(2)?)?;
    Some((subnet.first.to_bits() + host).into())
}

/// With several ways in, the one that lets the packet through counts.
pub fn trace_from(world: &World, id: MachineId, packet: Packet) -> Option<Verdict<'_>> {
    let is_ours = |vrf| world.ndfc.networks_on(id).any(|it| it.vrf.as_deref() == Some(vrf));
    let ours = entrances(world).into_iter().filter(|(vrf, _)| is_ours(*vrf));
    let verdicts = ours.filter_map(|(_, ingress)| world.panos.policy().trace(ingress, packet));
    verdicts.max_by_key(|verdict| verdict.allowed)
}

/// The pairs of different VRFs between which the firewall passes some packet, from any subnet of
/// the first to any address and port.
///
/// A verdict changes only where a route or a rule starts or stops to apply, so trying those edges
/// tries everything.
pub fn joined_vrfs(world: &World) -> BTreeSet<(&str, &str)> {
    let (policy, entrances) = (world.panos.policy(), entrances(world));
    let rules = || policy.security.iter().map(|it| &it.0).chain(policy.nat.iter().map(|it| &it.0));
    let routed = policy.routers.values().flatten().map(|route| route.destination);
    let destinations = edges(routed.chain(rules().flat_map(|it| it.destination.spans.clone())));
    let source_edges = edges(rules().flat_map(|rule| rule.source.spans.clone()));
    let services = services(rules());
    let vrf_behind = |name: &str| entrances.iter().find(|(_, it)| it.name == name).map(|it| it.0);

    let mut joined = BTreeSet::new();
    for &(from, ingress) in &entrances {
        let foreign = |name: &str| vrf_behind(name).filter(|to| *to != from);
        let sources =
            Vec::from_iter(world.ndfc.networks_of(from).filter_map(subnet).flat_map(|net| {
                source_edges.range(net.first..=net.last).copied().chain([net.first])
            }));
        for &destination in &destinations {
            let egress = policy.route(ingress, destination);
            if egress.and_then(|it| foreign(&it.name)).is_none()
                && !is_redirected(policy, destination)
            {
                continue;
            }
            let packets = sources.iter().flat_map(|&source| {
                services.iter().map(move |&(protocol, port)| Packet {
                    source,
                    destination,
                    protocol,
                    port,
                })
            });
            let passed = packets.filter_map(|it| policy.trace(ingress, it)).filter(|it| it.allowed);
            joined.extend(passed.filter_map(|it| Some((from, foreign(it.egress_interface?)?))));
        }
    }
    joined
}

fn edges(spans: impl Iterator<Item = Span>) -> BTreeSet<Ipv4Addr> {
    spans.flat_map(Span::edges).collect()
}

fn services<'a>(rules: impl Iterator<Item = &'a Rule>) -> BTreeSet<(Protocol, u16)> {
    let named =
        rules.flat_map(|rule| rule.services.iter().flatten()).flat_map(|(protocol, ports)| {
            [*ports.start(), ports.end().saturating_add(1)].map(|port| (*protocol, port))
        });
    named.chain([Protocol::Tcp, Protocol::Udp, Protocol::Icmp].map(|it| (it, 0))).collect()
}

fn is_redirected(policy: &Policy, destination: Ipv4Addr) -> bool {
    let mut rules = policy.nat.iter();
    rules.any(|(rule, to)| to.destination.is_some() && rule.destination.contains(destination))
}
