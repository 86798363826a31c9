//! What the fabrics hold and no record accounts for. Its values are handed to nobody.

use std::collections::{BTreeMap, BTreeSet};

use domain::Result;

use crate::{
    drivers::{
        Devices,
        ndfc::{Kind, Object},
    },
    model::{Device, PKey, Plan, Purpose},
    store::{Stock, Store, Value},
};

/// The values of each VRF with its networks, and of each partition, by its name.
#[derive(Default)]
pub struct Strangers(pub BTreeMap<String, BTreeSet<Value>>);

impl Strangers {
    pub fn add_object(&mut self, stock: &Stock, object: &Object) {
        let mut values: BTreeSet<_> = values_of(stock, object).collect();
        if !values.is_empty() {
            let name = object.vrf.as_ref().unwrap_or(&object.name);
            self.0.entry(format!("VRF {name}")).or_default().append(&mut values);
        }
    }

    pub fn add_partition(&mut self, stock: &Stock, pkey: PKey) {
        if stock.offers(Value::PKey(pkey)) {
            self.0.insert(format!("partition {pkey}"), [Value::PKey(pkey)].into());
        }
    }

    pub fn clash_with(&self, stock: &Stock, plan: &Plan) -> bool {
        let segments = Purpose::ALL.map(|it| plan.segment(it)).into_iter().chain([&plan.vrf]);
        let own = segments.flat_map(|it| [Value::Vlan(it.vlan), Value::Vni(it.vni)]);
        let own = own.chain([stock.block_of(plan.layout.block())]);
        let mut own = own.chain(plan.pkey().map(Value::PKey));
        own.any(|value| self.0.values().any(|theirs| theirs.contains(&value)))
    }
}

/// Only those that a pool could hand out.
fn values_of(stock: &Stock, object: &Object) -> impl Iterator<Item = Value> {
    let Object { vlan, vni, gateway, .. } = *object;
    let values = [vlan.map(Value::Vlan), vni.map(Value::Vni), gateway.map(|it| stock.block_of(it))];
    values.into_iter().flatten().filter(|&value| stock.offers(value))
}

/// Gives the pools back what an operator has since removed from the device.
pub async fn forget_removed(
    devices: &Devices,
    store: &Store,
    stock: &Stock,
    device: Device,
) -> Result<()> {
    let on_device = |value: &Value| match value {
        Value::PKey(_) => device == Device::Ufm,
        Value::Vlan(_) | Value::Vni(_) | Value::Block(_) => device == Device::Ndfc,
    };
    let mut removed: BTreeSet<_> = store.reserved().await?.into_iter().filter(on_device).collect();
    if removed.is_empty() {
        return Ok(());
    }
    let present: BTreeSet<_> = if device == Device::Ufm {
        devices.ufm()?.subnet().await?.partitions.into_keys().map(Value::PKey).collect()
    } else {
        let ndfc = &devices.ndfc;
        let (vrfs, networks) = tokio::try_join!(ndfc.list(Kind::Vrf), ndfc.list(Kind::Network))?;
        vrfs.iter().chain(&networks).flat_map(|object| values_of(stock, object)).collect()
    };
    removed.retain(|value| !present.contains(value));
    Ok(store.unreserve(&removed).await?)
}
