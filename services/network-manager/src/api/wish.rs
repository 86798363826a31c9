//! Requests, as the model sees them.

use std::net::Ipv4Addr;

use domain::{Error, NetworkId, Port, Result, TenantId, parse, parse_optional, quoted};
use ipnet::Ipv4Net;
use proto::network::v1 as wire;

use crate::model::{Action, Cabling, Direction, Placement, Ports, Protocol, Rule, Wish, overlap};

/// Of each kind, on one machine.
const MAX_PORTS: usize = 64;
/// Of one network.
const MAX_RULES: usize = 50;
const MAX_DESCRIPTION: usize = 200;

/// No router forwards these.
const UNROUTABLE: [(Ipv4Net, &str); 4] = [
    (Ipv4Net::new_assert(Ipv4Addr::UNSPECIFIED, 8), "reserved"),
    (Ipv4Net::new_assert(Ipv4Addr::new(127, 0, 0, 0), 8), "loopback"),
    (Ipv4Net::new_assert(Ipv4Addr::new(169, 254, 0, 0), 16), "link-local"),
    (Ipv4Net::new_assert(Ipv4Addr::new(224, 0, 0, 0), 3), "multicast and reserved"),
];

pub fn network(tenant_id: &str, network_id: &str) -> Result<(TenantId, NetworkId)> {
    Ok((parse("tenant_id", tenant_id)?, parse("network_id", network_id)?))
}

pub fn placement(request: &wire::PlaceMachineRequest) -> Result<Wish> {
    let wire::PlaceMachineRequest { generation, tenant_id, network_id, .. } = request;
    let placement = match request.placement() {
        wire::Placement::Staged => Placement::Staged,
        wire::Placement::Joined => Placement::Joined,
        wire::Placement::Parked => Placement::Parked,
        wire::Placement::Unspecified => {
            return Err(Error::invalid("placement", "must be STAGED, JOINED or PARKED"));
        }
    };
    let network = match placement {
        Placement::Staged | Placement::Joined => Some(network(tenant_id, network_id)?),
        Placement::Parked if tenant_id.is_empty() && network_id.is_empty() => None,
        Placement::Parked => {
            return Err(Error::invalid("tenant_id", "and network_id must be empty when parking"));
        }
    };
    if i64::try_from(*generation).is_err() {
        return Err(Error::invalid("generation", format!("must be at most {}", i64::MAX)));
    }
    let machine_id = parse("machine_id", &request.machine_id)?;
    let project_id = parse_optional("project_id", &request.project_id)?;
    let cabling = cabling(request)?;
    Ok(Wish { machine_id, generation: *generation, placement, cabling, network, project_id })
}

fn cabling(
    wire::PlaceMachineRequest { ports, ib_guids, .. }: &wire::PlaceMachineRequest,
) -> Result<Cabling> {
    if !(1..=MAX_PORTS).contains(&ports.len()) {
        return Err(Error::invalid("ports", format!("must hold 1 to {MAX_PORTS} ports")));
    }
    if ib_guids.len() > MAX_PORTS {
        return Err(Error::invalid("ib_guids", format!("must hold at most {MAX_PORTS} GUIDs")));
    }
    Ok(Cabling {
        ports: ports
            .iter()
            .map(|it| Port::parse("ports", &it.switch, &it.port))
            .collect::<Result<_>>()?,
        guids: ib_guids.iter().map(|guid| parse("ib_guids", guid)).collect::<Result<_>>()?,
    })
}

pub fn vpc_cidr(text: &str) -> Result<Ipv4Net> {
    let cidr = cidr("cidr", text)?;
    if !(8..=30).contains(&cidr.prefix_len()) {
        return Err(Error::invalid("cidr", format!("{cidr} must have a prefix length of 8 to 30")));
    }
    match UNROUTABLE.iter().find(|(range, _)| overlap(cidr, *range)) {
        Some((range, kind)) => {
            Err(Error::invalid("cidr", format!("{cidr} overlaps the {kind} addresses {range}")))
        }
        None => Ok(cidr),
    }
}

/// A bare address is a /32.
fn cidr(field: &str, text: &str) -> Result<Ipv4Net> {
    let (address, prefix) = text.trim().split_once('/').unwrap_or((text.trim(), "32"));
    // The standard parser refuses `010`, which others would read as octal.
    let parts = address.parse().ok().zip(prefix.parse().ok().filter(|_| !prefix.starts_with('+')));
    let cidr = parts.and_then(|(address, prefix)| Ipv4Net::new(address, prefix).ok()).ok_or_else(
        || {
            Error::invalid(
                field,
                format!("{} is not an IPv4 CIDR, such as 10.20.0.0/16", quoted(text)),
            )
        },
    )?;
    match cidr.trunc() {
        network if network == cidr => Ok(cidr),
        network => Err(Error::invalid(
            field,
            format!("{cidr} has host bits set: its network is {network}"),
        )),
    }
}

pub fn rules(rules: &[wire::FirewallRule], vpc: Ipv4Net) -> Result<Vec<Rule>> {
    if rules.len() > MAX_RULES {
        return Err(Error::invalid("rules", format!("must hold at most {MAX_RULES} rules")));
    }
    rules.iter().enumerate().map(|(index, it)| rule(index, it, vpc)).collect()
}

fn rule(index: usize, rule: &wire::FirewallRule, vpc: Ipv4Net) -> Result<Rule> {
    let field = |name| format!("rules[{index}].{name}");
    let invalid = |name, problem: &str| Err(Error::invalid(&field(name), problem));
    let action = match rule.action() {
        wire::RuleAction::Allow => Action::Allow,
        wire::RuleAction::Deny => Action::Deny,
        wire::RuleAction::Unspecified => return invalid("action", "must be ALLOW or DENY"),
    };
    let direction = match rule.direction() {
        wire::RuleDirection::Inbound => Direction::Inbound,
        wire::RuleDirection::Outbound => Direction::Outbound,
        wire::RuleDirection::Unspecified => {
            return invalid("direction", "must be INBOUND or OUTBOUND");
        }
    };
    let service = match (rule.protocol(), parse_optional(&field("ports"), rule.ports.trim())?) {
        (wire::RuleProtocol::Tcp, ports) => Some((Protocol::Tcp, ports.unwrap_or_else(Ports::all))),
        (wire::RuleProtocol::Udp, ports) => Some((Protocol::Udp, ports.unwrap_or_else(Ports::all))),
        (_, Some(_)) => return invalid("ports", "need the protocol TCP or UDP"),
        (_, None) => None,
    };
    let remote = Some(rule.remote.trim()).filter(|text| !text.is_empty());
    let remote = remote.map(|text| cidr(&field("remote"), text)).transpose()?;
    // Everything is what no address means, and inbound that is the VPC.
    let remote = remote.filter(|remote| remote.prefix_len() > 0);
    if direction == Direction::Inbound && remote.is_some_and(|remote| !vpc.contains(&remote)) {
        return invalid("remote", &format!("of an INBOUND rule must lie within the VPC, {vpc}"));
    }
    let description = rule.description.clone();
    if description.chars().count() > MAX_DESCRIPTION || description.contains(char::is_control) {
        return invalid(
            "description",
            &format!("must be one line of at most {MAX_DESCRIPTION} characters"),
        );
    }
    Ok(Rule { action, direction, service, remote, description })
}
