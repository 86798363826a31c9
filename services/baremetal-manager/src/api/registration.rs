//! Checks new machines against each other, and against those already registered.

use std::collections::{HashMap, HashSet};

use domain::{Error, MachineId, Port, Result, parse, parse_optional};
use proto::baremetal::v1::NewMachine;

use super::wish;
use crate::{
    model::{Cabling, Machine},
    store::Store,
};

const MAX_MACHINES: usize = 1000;
const MAX_PORTS: usize = 32;

pub async fn validate(store: &Store, machines: &[NewMachine]) -> Result<Vec<Machine>> {
    if machines.len() > MAX_MACHINES {
        return Err(Error::invalid("machines", format!("at most {MAX_MACHINES} fit one request")));
    }
    let (mut flavors, mut ids, mut valid) = (HashSet::new(), HashSet::new(), Vec::new());
    for (index, new) in machines.iter().enumerate() {
        let field = |name: &str| format!("machines[{index}].{name}");
        if flavors.insert(&new.flavor) {
            wish::flavor(store, &field("flavor"), &new.flavor).await?;
        }
        if !ids.insert(&new.machine_id) {
            return Err(Error::invalid(&field("machine_id"), "appears twice"));
        }
        if !(1..=MAX_PORTS).contains(&new.ports.len()) || new.ib_guids.len() > MAX_PORTS {
            let problem =
                format!("a machine has 1 to {MAX_PORTS} ports, and as many GUIDs at most");
            return Err(Error::invalid(&field("ports"), problem));
        }
        let ports = new.ports.iter().map(|it| Port::parse(&field("ports"), &it.switch, &it.port));
        let guids = new.ib_guids.iter().map(|guid| parse(&field("ib_guids"), guid));
        let mut cabling = Cabling {
            ports: ports.collect::<Result<_>>()?,
            ib_guids: guids.collect::<Result<_>>()?,
            ib_address: parse_optional(&field("ib_address"), &new.ib_address)?,
        };
        cabling.ports.sort();
        cabling.ib_guids.sort();
        let id = parse(&field("machine_id"), &new.machine_id)?;
        valid.push(Machine::new(id, parse(&field("flavor"), &new.flavor)?, cabling));
    }
    Ok(valid)
}

/// A machine in service keeps its details, and nothing may be cabled to two machines.
pub fn check_against(wanted: &[Machine], registered: &[&Machine]) -> Result<()> {
    let by_id: HashMap<_, _> = wanted.iter().map(|machine| (&machine.id, machine)).collect();
    let mut others = Vec::new();
    for &old in registered {
        match by_id.get(&old.id) {
            None => others.push(old),
            Some(new) if old.has_details_of(new) || old.is_correctable() => {}
            Some(_) => {
                let detail = format!("machine {} is in service with other details", old.id);
                return Err(Error::conflict(detail));
            }
        }
    }

    let mut holders: HashMap<String, &MachineId> = HashMap::new();
    for machine in others.into_iter().chain(wanted) {
        let Cabling { ports, ib_guids, ib_address } = &machine.cabling;
        let parts = (ports.iter().map(Port::to_string))
            .chain(ib_guids.iter().map(|guid| format!("GUID {guid}")))
            .chain(ib_address.iter().map(|address| format!("address {address}")));
        for part in parts {
            if let Some(other) = holders.insert(part.clone(), &machine.id) {
                let id = &machine.id;
                return Err(Error::conflict(format!("{part} is given to both {other} and {id}")));
            }
        }
    }
    Ok(())
}
