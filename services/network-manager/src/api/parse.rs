//! Requests, as the model sees them.

use domain::{Error, NetworkId, Port, Result, TenantId, parse};
use proto::network::v1 as wire;

use crate::model::{Cabling, Placement, Wish};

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
        ports: ports
            .iter()
            .map(|it| Port::parse("ports", &it.switch, &it.port))
            .collect::<Result<_>>()?,
        guids: ib_guids.iter().map(|guid| parse("ib_guids", guid)).collect::<Result<_>>()?,
    })
}
