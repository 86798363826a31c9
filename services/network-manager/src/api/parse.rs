//! Requests, as the model sees them.

use domain::{Error, NetworkId, Result, TenantId, parse, quoted};
use proto::{common::v1::SwitchPort, network::v1 as wire};

use crate::model::{Cabling, Placement, Port, Wish};

/// Of each kind, on one machine.
const MAX_PORTS: usize = 64;

pub fn network(tenant_id: &str, network_id: &str) -> Result<(TenantId, NetworkId)> {
    Ok((parse("tenant_id", tenant_id)?, parse("network_id", network_id)?))
}

pub fn wish(request: &wire::PlaceMachineRequest) -> Result<Wish> {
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
    Ok(Wish { machine_id, generation: *generation, placement, cabling: cabling(request)?, network })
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
        ports: ports.iter().map(port).collect::<Result<_>>()?,
        guids: ib_guids.iter().map(|guid| parse("ib_guids", guid)).collect::<Result<_>>()?,
    })
}

/// Only NDFC's own spelling will do: under another, a port would seem absent when read back.
fn port(SwitchPort { switch, port }: &SwitchPort) -> Result<Port> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    if !(1..=64).contains(&switch.len()) || !switch.bytes().all(plain) {
        return Err(Error::invalid("ports", format!("{} is not a serial number", quoted(switch))));
    }
    let is_number = |part: &str| part.parse::<u16>().is_ok_and(|number| number.to_string() == part);
    let numbers = port.strip_prefix("Ethernet").or_else(|| port.strip_prefix("Port-channel"));
    if !numbers.is_some_and(|numbers| numbers.splitn(3, '/').all(is_number)) {
        let problem = format!("{} is not a name like Ethernet1/5 or Port-channel5", quoted(port));
        return Err(Error::invalid("ports", problem));
    }
    Ok(Port { switch: switch.clone(), name: port.clone() })
}
