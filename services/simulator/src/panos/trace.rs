//! What becomes of the first packet of a session.

use std::net::Ipv4Addr;

use serde::Serialize;

use super::policy::{Action, Addresses, Hop, Interface, Policy, Protocol, Rule};

/// More routers than this are a loop.
const MAX_ROUTERS: usize = 8;

#[derive(Clone, Copy)]
pub struct Packet {
    pub source: Ipv4Addr,
    pub destination: Ipv4Addr,
    pub protocol: Protocol,
    pub port: u16,
}

/// The default is that of a packet that never enters, or has no route.
#[derive(Default, Serialize)]
pub struct Verdict<'a> {
    pub allowed: bool,
    pub rule: Option<&'a str>,
    pub egress_interface: Option<&'a str>,
    pub translated_source: Option<Ipv4Addr>,
}

impl Policy {
    pub fn subinterface(&self, port: &str, tag: u16) -> Option<&Interface> {
        self.interfaces.iter().find(|it| it.tag == Some(tag) && it.port == port)
    }

    pub fn route(&self, ingress: &Interface, destination: Ipv4Addr) -> Option<&Interface> {
        let mut router = ingress.router.as_ref()?;
        for _ in 0..MAX_ROUTERS {
            let routes = self.routers.get(router)?;
            match &routes.iter().find(|route| route.destination.contains(destination))?.hop {
                Hop::Out(index) => return self.interfaces.get(*index),
                Hop::Router(next) => router = next,
                Hop::Discard => break,
            }
        }
        None
    }

    pub fn trace(&self, ingress: &Interface, packet: Packet) -> Option<Verdict<'_>> {
        let from = ingress.zone.as_deref()?;
        let mut egress = self.route(ingress, packet.destination)?;
        let to = egress.zone.as_deref()?;
        let translation = self.nat.iter().find_map(|(rule, translation)| {
            let leaves = translation.to_interface.as_ref().is_none_or(|it| *it == egress.name);
            (leaves && rule.matches(from, to, packet)).then_some(translation)
        });
        if let Some(destination) = translation.and_then(|it| it.destination) {
            egress = self.route(ingress, destination)?;
        }

        // Security rules see the addresses from before translation, and the zone from after it.
        let to = egress.zone.as_deref()?;
        let (rule, allowed) =
            match self.security.iter().find(|(it, _)| it.matches(from, to, packet)) {
                Some((rule, action)) => (rule.name.as_str(), *action == Action::Allow),
                None if from == to => ("intrazone-default", true),
                None => ("interzone-default", false),
            };
        Some(Verdict {
            allowed,
            rule: Some(rule),
            egress_interface: Some(&egress.name),
            translated_source: translation.and_then(|it| it.source).filter(|_| allowed),
        })
    }
}

impl Rule {
    fn matches(&self, from: &str, to: &str, packet: Packet) -> bool {
        let lists = |zones: &[String], zone: &str| zones.iter().any(|it| it == "any" || it == zone);
        lists(&self.from, from)
            && lists(&self.to, to)
            && self.within_zone.is_none_or(|within| within == (from == to))
            && self.source.contains(packet.source)
            && self.destination.contains(packet.destination)
            && self.services.as_ref().is_none_or(|services| {
                let mut services = services.iter();
                services.any(|(it, ports)| *it == packet.protocol && ports.contains(&packet.port))
            })
    }
}

impl Addresses {
    pub fn contains(&self, address: Ipv4Addr) -> bool {
        self.spans.iter().any(|span| span.contains(address)) != self.negated
    }
}
