//! A machine is offered again only when it is erased, and outside its last tenant's walls.

use std::collections::BTreeSet;

use super::Findings;
use crate::audit::{Evidence, devices::Deployment, journal::Sighting};

pub fn check(evidence: &Evidence, found: &mut Findings) {
    for Sighting { record, hardware } in evidence.sightings() {
        if record.is_on_offer() && !hardware.is_clean() {
            found.add(format!("a machine was on offer as {hardware:?}"));
        }
    }
    // A reinstall finds its own node's data.
    let mut installed = BTreeSet::new();
    for Deployment { node_id, found: hardware } in &evidence.devices.deployments {
        if installed.insert((node_id, &hardware.machine_id)) && !hardware.is_clean() {
            found.add(format!("{node_id:?} was deployed onto {hardware:?}"));
        }
    }
}
