//! Checks new machines against each other, and against those already registered.

use std::collections::{HashMap, HashSet};

use domain::{Error, MachineId, Port, Result, parse};
use proto::baremetal::v1::NewMachine;

use super::{optional, wish};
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
            ib_address: optional(&field("ib_address"), &new.ib_address)?,
        };
        cabling.ports.sort();
        cabling.ib_guids.sort();
        let id = parse(&field("machine_id"), &new.machine_id)?;
        valid.push(Machine::new(id, parse(&field("flavor"), &new.flavor)?, cabling));
    }
    Ok(valid)
}

/// The wanted machines that are not yet registered. Nothing may be cabled to two machines.
pub fn newcomers(wanted: &[Machine], registered: &[&Machine]) -> Result<Vec<Machine>> {
    let by_id: HashMap<_, _> = registered.iter().map(|machine| (&machine.id, machine)).collect();
    let mut new = Vec::new();
    for machine in wanted {
        match by_id.get(&machine.id) {
            None => new.push(machine.clone()),
            Some(old) if old.flavor == machine.flavor && old.cabling == machine.cabling => {}
            Some(_) => {
                let id = &machine.id;
                return Err(Error::conflict(format!(
                    "machine {id} is registered with other details"
                )));
            }
        }
    }

    let mut holders: HashMap<String, &MachineId> = HashMap::new();
    for machine in registered.iter().copied().chain(&new) {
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
    Ok(new)
}
