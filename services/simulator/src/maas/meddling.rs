//! What someone else can do in MAAS, unknown to the control plane.

use std::sync::Arc;

use serde::Deserialize;

use super::form::Form;
use super::lifecycle::Lifecycle;
use super::region::Status;
use crate::http::Refusal;
use crate::inventory::MachineId;
use crate::world::Site;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Meddling {
    /// MAAS forgets the machine, which runs on.
    Remove,
    /// A removed machine is enlisted again.
    Restore,
    /// Without an erase.
    Release,
    Deploy,
    SwapNic,
}

pub fn meddle(site: &Arc<Site>, id: MachineId, action: Meddling) -> Result<(), Refusal> {
    let mut world = site.write();
    let record = world.maas.record_mut(id);
    if record.removed != (action == Meddling::Restore) {
        let place = if record.removed { "is not in MAAS" } else { "is in MAAS" };
        return Err(Refusal::conflict(format!("{id} {place}")));
    }
    match action {
        Meddling::Remove => record.removed = true,
        Meddling::Restore => {
            record.removed = false;
            Lifecycle::new(site, &mut world, id).enlist_again();
        }
        Meddling::Release => {
            Lifecycle::new(site, &mut world, id).release(&Form::from_urlencoded(b""))?;
        }
        Meddling::Deploy if record.status() != Status::Ready => {
            return Err(Refusal::conflict(format!("{id} is not Ready")));
        }
        Meddling::Deploy => {
            let form = Form::from_urlencoded(b"agent_name=someone-else");
            Lifecycle::new(site, &mut world, id).deploy(&form)?;
        }
        Meddling::SwapNic => record.nic_swaps = record.nic_swaps.wrapping_add(1),
    }
    Ok(())
}
