//! Who holds which VLAN, VNI, PKey, subnet and address. A unique index keeps each to one holder.
//!
//! Values are drawn at random, so concurrent requests rarely want the same one.

use std::{
    collections::{HashMap, HashSet},
    ops::RangeInclusive,
};

use domain::{Code, NetworkId, TenantId};
use mongodb::{
    Collection,
    bson::{Document, doc},
};
use store::{Error, Mongo, Result, mongo::Tx};

use crate::{
    Config,
    config::Pools,
    model::{Layout, PKey, Partition, Plan, Purpose, Seat, Segment, Vlan, Vni},
};

const HOLDINGS: &str = "holdings";
/// Guessing spares us from reading everything that a pool has handed out, until it is nearly full.
const SPARE_GUESSES: usize = 14;

const VLAN: &str = "vlan";
const VNI: &str = "vni";
const PKEY: &str = "pkey";
const SUBNET: &str = "subnet";

/// What the site has to hand out.
pub struct Stock {
    pools: Pools,
    reserved_vlans: [u32; 4],
    infiniband: bool,
}

impl Stock {
    pub fn new(Config { pools, ndfc, ufm, .. }: &Config) -> Self {
        let reserved_vlans = [901, 902, ndfc.management.vlan.into(), ndfc.provisioning.vlan.into()];
        Self { pools: pools.clone(), reserved_vlans, infiniband: ufm.is_some() }
    }
}

struct Pool<'a> {
    /// What an exhausted pool is called.
    name: &'a str,
    /// Pools of one space never hand out the same value.
    space: &'a str,
    values: RangeInclusive<u32>,
    reserved: &'a [u32],
}

pub async fn prepare(db: &Mongo) -> Result<()> {
    db.unique(HOLDINGS, doc! { "space": 1, "value": 1 }, doc! {}).await?;
    db.unique(HOLDINGS, doc! { "holder": 1 }, doc! { "space": PKEY }).await?;
    db.index(HOLDINGS, doc! { "holder": 1, "space": 1 }).await
}

pub async fn draw_plan(
    db: &Mongo,
    tx: &mut Tx,
    stock: &Stock,
    tenant_id: &TenantId,
    network_id: &NetworkId,
) -> Result<Plan> {
    let Stock { pools, reserved_vlans: reserved, infiniband } = stock;
    let holder = network_id.as_str();
    let vrf_vlans = Pool { reserved, ..Pool::new("vrf_vlans", VLAN, pools.vrf_vlans.values()) };
    let vlans = Pool { reserved, ..Pool::new("network_vlans", VLAN, pools.network_vlans.values()) };
    let vrf_vnis = Pool::new("vrf_vnis", VNI, pools.vrf_vnis.values());
    let vnis = Pool::new("network_vnis", VNI, pools.network_vnis.values());

    let vlan = Vlan(vrf_vlans.draw(db, tx, holder).await?);
    let vni = Vni(vrf_vnis.draw(db, tx, holder).await?);
    let vrf = Segment { name: Plan::vrf_name(tenant_id, network_id, vni), vlan, vni };
    let name = |purpose: Purpose| purpose.name_in(&vrf.name);
    let from = [&vlans, &vnis];

    Ok(Plan {
        control_plane: draw_segment(db, tx, from, holder, name(Purpose::ControlPlane)).await?,
        gpu_worker: draw_segment(db, tx, from, holder, name(Purpose::GpuWorker)).await?,
        load_balancer: draw_segment(db, tx, from, holder, name(Purpose::LoadBalancer)).await?,
        reserved: draw_segment(db, tx, from, holder, name(Purpose::Reserved)).await?,
        layout: draw_block(db, tx, pools, holder).await?,
        partition: if *infiniband {
            Some(Partition { pkey: share_pkey(db, tx, pools, tenant_id).await?, ours: false })
        } else {
            None
        },
        vrf,
    })
}

async fn draw_segment(
    db: &Mongo,
    tx: &mut Tx,
    [vlans, vnis]: [&Pool<'_>; 2],
    holder: &str,
    name: String,
) -> Result<Segment> {
    let vlan = Vlan(vlans.draw(db, tx, holder).await?);
    Ok(Segment { name, vlan, vni: Vni(vnis.draw(db, tx, holder).await?) })
}

async fn draw_block(db: &Mongo, tx: &mut Tx, pools: &Pools, holder: &str) -> Result<Layout> {
    let Pools { subnets, worker_prefix, .. } = *pools;
    let host_bits = 32 - Layout::block_prefix(worker_prefix);
    let [first, last] =
        [subnets.network(), subnets.broadcast()].map(|end| end.to_bits() >> host_bits);
    let block = Pool::new("subnets", SUBNET, first..=last).draw(db, tx, holder).await?;
    Ok(Layout { base: block << host_bits, worker_prefix })
}

/// The tenant's PKey, drawn if it has none.
async fn share_pkey(db: &Mongo, tx: &mut Tx, pools: &Pools, tenant_id: &TenantId) -> Result<PKey> {
    // A write rather than a read, so that it conflicts with a teardown that is freeing the key.
    let held = holdings(db)
        .find_one_and_update(
            doc! { "holder": tenant_id.as_str(), "space": PKEY },
            doc! { "$inc": { "shared": 1 } },
        )
        .session(tx.session())
        .await?;
    let pkeys = Pool::new("pkeys", PKEY, pools.pkeys.values());
    Ok(PKey(match held {
        Some(held) => u32::try_from(held.get_i64("value")?).map_err(Error::broken)?,
        None => pkeys.draw(db, tx, tenant_id.as_str()).await?,
    }))
}

/// An offset in the network's worker subnet for each of the holders.
pub async fn draw_hosts(
    db: &Mongo,
    tx: &mut Tx,
    network_id: &NetworkId,
    layout: Layout,
    holders: &[&str],
) -> Result<Vec<u32>> {
    let space = addresses_of(network_id);
    Pool::new("worker addresses", &space, layout.hosts()).draw_all(db, tx, holders).await
}

pub async fn hosts_in(db: &Mongo, network_id: &NetworkId) -> Result<u64> {
    Ok(holdings(db).count_documents(doc! { "space": addresses_of(network_id) }).await?)
}

pub async fn free_hosts(db: &Mongo, tx: &mut Tx, seats: &[Seat]) -> Result<()> {
    let mut hosts = HashMap::<_, Vec<_>>::new();
    for seat in seats {
        hosts.entry(&seat.network_id).or_default().push(seat.host);
    }
    for (network_id, hosts) in hosts {
        free(db, tx, doc! { "space": addresses_of(network_id), "value": { "$in": hosts } }).await?;
    }
    Ok(())
}

pub async fn free_pkey(db: &Mongo, tx: &mut Tx, PKey(pkey): PKey) -> Result<()> {
    free(db, tx, doc! { "space": PKEY, "value": pkey }).await
}

/// Frees everything of a plan but its PKey, which is the tenant's.
pub async fn free_plan(db: &Mongo, tx: &mut Tx, network_id: &NetworkId) -> Result<()> {
    let spaces = doc! { "$in": [VLAN, VNI, SUBNET] };
    free(db, tx, doc! { "holder": network_id.as_str(), "space": spaces }).await
}

async fn free(db: &Mongo, tx: &mut Tx, filter: Document) -> Result<()> {
    holdings(db).delete_many(filter).session(tx.session()).await?;
    Ok(())
}

impl<'a> Pool<'a> {
    fn new(name: &'a str, space: &'a str, values: RangeInclusive<u32>) -> Self {
        Self { name, space, values, reserved: &[] }
    }

    async fn draw(&self, db: &Mongo, tx: &mut Tx, holder: &str) -> Result<u32> {
        self.draw_all(db, tx, &[holder]).await?.pop().ok_or_else(|| self.exhausted())
    }

    async fn draw_all(&self, db: &Mongo, tx: &mut Tx, holders: &[&str]) -> Result<Vec<u32>> {
        let wanted = holders.len();
        let guess = |_| fastrand::u32(self.values.clone());
        let guesses: HashSet<_> = (0..SPARE_GUESSES + 2 * wanted).map(guess).collect();
        let taken = self.taken(db, tx, doc! { "$in": Vec::from_iter(&guesses) }).await?;
        let mut found: Vec<_> = guesses.difference(&taken).copied().take(wanted).collect();
        if found.len() < wanted {
            let all = doc! { "$gte": self.values.start(), "$lte": self.values.end() };
            let taken = self.taken(db, tx, all).await?;
            found = self.values.clone().filter(|it| !taken.contains(it)).take(wanted).collect();
        }
        if found.len() < wanted {
            return Err(self.exhausted());
        }

        let holding = |(&value, holder)| {
            doc! { "space": self.space, "value": i64::from(value), "holder": holder }
        };
        let new: Vec<_> = found.iter().zip(holders).map(holding).collect();
        let inserted = holdings(db).insert_many(new).session(tx.session()).await;
        inserted.map_err(|error| Error::from(error).lost_race())?;
        Ok(found)
    }

    fn exhausted(&self) -> Error {
        let detail = format!("the pool of {} is exhausted", self.name);
        domain::Error::new(Code::NoCapacity, detail).into()
    }

    async fn taken(&self, db: &Mongo, tx: &mut Tx, among: Document) -> Result<HashSet<u32>> {
        let filter = doc! { "space": self.space, "value": among };
        let held = holdings(db).distinct("value", filter).session(tx.session()).await?;
        let held = held.iter().filter_map(|value| u32::try_from(value.as_i64()?).ok());
        Ok(held.chain(self.reserved.iter().copied()).collect())
    }
}

fn holdings(db: &Mongo) -> Collection<Document> {
    db.collection(HOLDINGS)
}

fn addresses_of(network_id: &NetworkId) -> String {
    format!("address/{network_id}")
}
