//! Values that a restore found in use on a device, with no record of their holder.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use ipnet::Ipv4Net;
use mongodb::bson::{Document, doc};
use store::Result;

use super::{PKEY, SUBNET, Stock, VLAN, VNI, holdings};
use crate::{
    model::{Layout, PKey, Vlan, Vni},
    store::Store,
};

pub(super) const MARK: &str = "reserved";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Vlan(Vlan),
    Vni(Vni),
    PKey(PKey),
    /// Of addresses, numbered as in the pool of subnets.
    Block(u32),
}

impl Value {
    fn filter(self) -> Document {
        let (space, value) = match self {
            Self::Vlan(Vlan(value)) => (VLAN, value),
            Self::Vni(Vni(value)) => (VNI, value),
            Self::PKey(PKey(value)) => (PKEY, value),
            Self::Block(value) => (SUBNET, value),
        };
        doc! { "space": space, "value": i64::from(value) }
    }

    fn of(holding: &Document) -> Option<Self> {
        let value = holding.get_i64("value").ok()?.try_into().ok()?;
        Some(match holding.get_str("space").ok()? {
            VLAN => Self::Vlan(Vlan(value)),
            VNI => Self::Vni(Vni(value)),
            PKEY => Self::PKey(PKey(value)),
            _ => Self::Block(value),
        })
    }
}

impl Stock {
    /// Whether a pool could hand it out.
    pub fn offers(&self, value: Value) -> bool {
        let (pools, value) = match value {
            Value::Vlan(Vlan(value)) => (vec![self.vrf_vlans(), self.network_vlans()], value),
            Value::Vni(Vni(value)) => (vec![self.vrf_vnis(), self.network_vnis()], value),
            Value::PKey(PKey(value)) => (vec![self.pkeys()], value),
            Value::Block(value) => (vec![self.subnets()], value),
        };
        pools.iter().any(|pool| pool.values.contains(&value) && !pool.reserved.contains(&value))
    }

    pub fn block_of(&self, addresses: Ipv4Net) -> Value {
        Value::Block(*self.blocks_of(addresses).start())
    }

    pub fn describe(&self, value: Value) -> String {
        match value {
            Value::Vlan(Vlan(vlan)) => format!("VLAN {vlan}"),
            Value::Vni(Vni(vni)) => format!("VNI {vni}"),
            Value::PKey(pkey) => format!("PKey {pkey}"),
            Value::Block(block) => {
                let worker_prefix = self.pools.worker_prefix;
                Layout { base: block << self.host_bits(), worker_prefix }.block().to_string()
            }
        }
    }
}

impl Store {
    /// Takes them from any holder on record, whose teardown then does not free them.
    pub async fn reserve(&self, values: &BTreeSet<Value>) -> Result<()> {
        for value in values {
            // No holder has two PKeys.
            let held = doc! { "$set": { "holder": format!("unknown/{value:?}"), MARK: true } };
            holdings(&self.db).update_one(value.filter(), held).upsert(true).await?;
        }
        Ok(())
    }

    pub async fn reserved(&self) -> Result<Vec<Value>> {
        let filter = doc! { "holder": { "$regex": "^unknown/" }, MARK: true };
        let found: Vec<_> = holdings(&self.db).find(filter).await?.try_collect().await?;
        Ok(found.iter().filter_map(Value::of).collect())
    }

    pub async fn unreserve(&self, values: &BTreeSet<Value>) -> Result<()> {
        for value in values {
            let mut filter = value.filter();
            filter.insert(MARK, true);
            self.db.write_alone(holdings(&self.db).delete_one(filter)).await?;
        }
        Ok(())
    }
}
