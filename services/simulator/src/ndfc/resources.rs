//! The resource manager's record of the VLANs that VRFs hold on each switch.

use serde_json::{Value, json};

use super::fabric::{Fabric, Kind};
use super::{names, wire};
use crate::http::Refusal;
use crate::inventory::Switch;

const IDS_PER_SWITCH: u32 = 4096;

struct Reservation<'a> {
    /// It stays the same while others come and go.
    id: u32,
    switch: Switch,
    vlan: u16,
    vrf: &'a str,
}

fn reservations(fabric: &Fabric) -> impl Iterator<Item = Reservation<'_>> {
    fabric.leaves.iter().flat_map(|(&switch, leaf)| {
        let of_vrfs = leaf.vlans.iter().filter(|(_, (kind, _))| *kind == Kind::Vrf);
        of_vrfs.map(move |(&vlan, (_, vrf))| {
            let id = switch.number() * IDS_PER_SWITCH + u32::from(vlan);
            Reservation { id, switch, vlan, vrf }
        })
    })
}

pub fn vrf_vlan_pool(fabric: &Fabric) -> Value {
    let entry = |Reservation { id, switch, vlan, vrf }: Reservation<'_>| {
        json!({
            "id": wire::id(fabric, id),
            "entityName": vrf,
            "allocatedIp": vlan.to_string(),
            "allocatedFlag": true,
            "allocatedScopeValue": switch.to_string(),
        })
    };
    reservations(fabric).map(entry).collect()
}

/// Frees all the reservations in the list, or none.
pub fn release(fabric: &mut Fabric, ids: &str) -> Result<(), Refusal> {
    let find = |id: &str| {
        let found = reservations(fabric).find(|it| it.id.to_string() == id);
        let Reservation { switch, vlan, vrf, .. } =
            found.ok_or_else(|| Refusal::bad_request(format!("Resource {id} does not exist")))?;
        let attachment = fabric.objects(Kind::Vrf).get(vrf).filter(|it| it.is_on(switch));
        if attachment.and_then(|it| it.attachments.get(&switch)).is_some_and(|it| it.vlan == vlan) {
            return Err(Refusal::bad_request(format!("Resource {id} is in use by {vrf}")));
        }
        Ok((switch, vlan))
    };
    for (switch, vlan) in names(ids).map(find).collect::<Result<Vec<_>, _>>()? {
        fabric.leaf_mut(switch).vlans.remove(&vlan);
    }
    Ok(())
}
