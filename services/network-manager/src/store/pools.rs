//! Who holds which VLAN, VNI, PKey, subnet and address. A unique index keeps each to one holder.
//!
//! Values are drawn at random, so concurrent requests rarely want the same one.

mod reserved;

use std::{
    collections::{HashMap, HashSet},
    net::Ipv4Addr,
    ops::RangeInclusive,
};

use domain::{ClusterId, Code, NetworkId, TenantId};
use ipnet::Ipv4Net;
use mongodb::{
    Collection,
    bson::{Document, doc},
};
use store::{Error, Mongo, Result, mongo::Tx};

pub use self::reserved::Value;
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
    pub pools: Pools,
    reserved_vlans: [u32; 4],
    infiniband: bool,
}

impl Stock {
    pub fn new(Config { pools, ndfc, ufm, .. }: &Config) -> Self {
        let reserved_vlans = [901, 902, ndfc.management.vlan.into(), ndfc.provisioning.vlan.into()];
        Self { pools: pools.clone(), reserved_vlans, infiniband: ufm.is_some() }
    }

    fn vrf_vlans(&self) -> Pool<'_> {
        let pool = Pool::new("vrf_vlans", VLAN, self.pools.vrf_vlans.values());
        Pool { reserved: &self.reserved_vlans, ..pool }
    }

    fn network_vlans(&self) -> Pool<'_> {
        let pool = Pool::new("network_vlans", VLAN, self.pools.network_vlans.values());
        Pool { reserved: &self.reserved_vlans, ..pool }
    }

    fn vrf_vnis(&self) -> Pool<'_> {
        Pool::new("vrf_vnis", VNI, self.pools.vrf_vnis.values())
    }

    fn network_vnis(&self) -> Pool<'_> {
        Pool::new("network_vnis", VNI, self.pools.network_vnis.values())
    }

    fn pkeys(&self) -> Pool<'_> {
        Pool::new("pkeys", PKEY, self.pools.pkeys.values())
    }

    /// Its values are blocks, numbered from the start of all addresses.
    fn subnets(&self) -> Pool<'_> {
        Pool::new("subnets", SUBNET, self.blocks_of(self.pools.subnets))
    }

    fn blocks_of(&self, addresses: Ipv4Net) -> RangeInclusive<u32> {
        let block = |address: Ipv4Addr| address.to_bits() >> self.host_bits();
        block(addresses.network())..=block(addresses.broadcast())
    }

    fn host_bits(&self) -> u8 {
        32 - Layout::block_prefix(self.pools.worker_prefix)
    }
}

/// How full one pool is.
pub struct Level {
    pub name: String,
    pub size: u64,
    pub used: u64,
    /// How many values a further network takes.
    pub per_network: u64,
}

impl Level {
    pub fn free(&self) -> u64 {
        self.size.saturating_sub(self.used)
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

pub async fn levels(db: &Mongo, stock: &Stock) -> Result<Vec<Level>> {
    let of_networks = [
        (stock.vrf_vlans(), 1),
        (stock.network_vlans(), 4),
        (stock.vrf_vnis(), 1),
        (stock.network_vnis(), 4),
        (stock.subnets(), 1),
    ];
    let mut levels = Vec::new();
    for (pool, per_network) in
        of_networks.into_iter().chain(stock.infiniband.then(|| (stock.pkeys(), 0)))
    {
        let used =
            holdings(db).count_documents(doc! { "space": pool.space, "value": pool.all() }).await?;
        let reserved: HashSet<_> =
            pool.reserved.iter().filter(|it| pool.values.contains(it)).collect();
        let size = u64::from(pool.values.end() - pool.values.start()) + 1 - reserved.len() as u64;
        levels.push(Level { name: pool.name.to_owned(), size, used, per_network });
    }
    Ok(levels)
}

/// All of a plan but its partition. Its addresses lie outside `avoid`.
pub async fn draw_plan(
    db: &Mongo,
    tx: &mut Tx,
    stock: &Stock,
    (tenant_id, network_id): (Option<&TenantId>, &NetworkId),
    avoid: &[Ipv4Net],
) -> Result<Plan> {
    let holder = network_id.as_str();
    let vlan = Vlan(stock.vrf_vlans().draw(db, tx, holder).await?);
    let vni = Vni(stock.vrf_vnis().draw(db, tx, holder).await?);
    let vrf = Segment { name: Plan::vrf_name(tenant_id, network_id, vni), vlan, vni };
    let name = |purpose: Purpose| purpose.name_in(&vrf.name);
    let from = [&stock.network_vlans(), &stock.network_vnis()];
    Ok(Plan {
        control_plane: draw_segment(db, tx, from, holder, name(Purpose::ControlPlane)).await?,
        gpu_worker: draw_segment(db, tx, from, holder, name(Purpose::GpuWorker)).await?,
        load_balancer: draw_segment(db, tx, from, holder, name(Purpose::LoadBalancer)).await?,
        reserved: draw_segment(db, tx, from, holder, name(Purpose::Reserved)).await?,
        layout: draw_block(db, tx, stock, holder, avoid).await?,
        partition: None,
        vrf,
    })
}

/// Gives all of one plan's values to another holder.
pub async fn hand_over(db: &Mongo, tx: &mut Tx, from: &NetworkId, to: &NetworkId) -> Result<()> {
    let change = doc! { "$set": { "holder": to.as_str() } };
    holdings(db).update_many(plan_of(from), change).session(tx.session()).await?;
    Ok(())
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

async fn draw_block(
    db: &Mongo,
    tx: &mut Tx,
    stock: &Stock,
    holder: &str,
    avoid: &[Ipv4Net],
) -> Result<Layout> {
    let avoided: Vec<_> = avoid.iter().flat_map(|&addresses| stock.blocks_of(addresses)).collect();
    let block = Pool { reserved: &avoided, ..stock.subnets() }.draw(db, tx, holder).await?;
    Ok(Layout { base: block << stock.host_bits(), worker_prefix: stock.pools.worker_prefix })
}

/// The tenant's partition, drawn if it has none.
pub async fn share_partition(
    db: &Mongo,
    tx: &mut Tx,
    stock: &Stock,
    tenant_id: &TenantId,
) -> Result<Option<Partition>> {
    if !stock.infiniband {
        return Ok(None);
    }
    // A write rather than a read, so that it conflicts with a teardown that is freeing the key.
    let held = holdings(db)
        .find_one_and_update(
            doc! { "holder": tenant_id.as_str(), "space": PKEY },
            doc! { "$inc": { "shared": 1 } },
        )
        .session(tx.session())
        .await?;
    let pkey = PKey(match held {
        Some(held) => u32::try_from(held.get_i64("value")?).map_err(Error::broken)?,
        None => stock.pkeys().draw(db, tx, tenant_id.as_str()).await?,
    });
    Ok(Some(Partition { pkey, ours: false }))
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

/// The cluster's address on the network's load-balancer VLAN, drawn if it has none.
pub async fn hold_virtual_address(
    db: &Mongo,
    tx: &mut Tx,
    (network_id, cluster_id): (&NetworkId, &ClusterId),
    layout: Layout,
) -> Result<Ipv4Addr> {
    let (space, holder) = (virtual_addresses_of(network_id), cluster_id.as_str());
    let held = holdings(db)
        .find_one(doc! { "holder": holder, "space": &space })
        .session(tx.session())
        .await?;
    let pool = Pool::new("virtual addresses", &space, layout.virtual_addresses());
    Ok(Ipv4Addr::from_bits(match held {
        Some(held) => u32::try_from(held.get_i64("value")?).map_err(Error::broken)?,
        None => pool.draw(db, tx, holder).await?,
    }))
}

pub async fn free_virtual_address(
    db: &Mongo,
    network_id: &NetworkId,
    cluster_id: &ClusterId,
) -> Result<()> {
    let held = doc! { "holder": cluster_id.as_str(), "space": virtual_addresses_of(network_id) };
    db.write_alone(holdings(db).delete_many(held)).await.map(drop)
}

pub async fn hosts_in(db: &Mongo, network_id: &NetworkId) -> Result<u64> {
    Ok(holdings(db).count_documents(doc! { "space": addresses_of(network_id) }).await?)
}

/// For a machine that has the address already.
pub async fn hold_host(db: &Mongo, tx: &mut Tx, holder: &str, seat: &Seat) -> Result<()> {
    let (space, value) = (addresses_of(&seat.network_id), i64::from(seat.host));
    let holding = doc! { "space": space, "value": value, "holder": holder };
    holdings(db).insert_one(holding).session(tx.session()).await?;
    Ok(())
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
    let held = doc! { "space": PKEY, "value": pkey, reserved::MARK: { "$exists": false } };
    free(db, tx, held).await
}

/// Frees everything of a plan but its PKey, which is the tenant's.
pub async fn free_plan(db: &Mongo, tx: &mut Tx, network_id: &NetworkId) -> Result<()> {
    free(db, tx, plan_of(network_id)).await
}

fn plan_of(network_id: &NetworkId) -> Document {
    doc! { "holder": network_id.as_str(), "space": { "$in": [VLAN, VNI, SUBNET] } }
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
            let taken = self.taken(db, tx, self.all()).await?;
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

    fn all(&self) -> Document {
        doc! { "$gte": self.values.start(), "$lte": self.values.end() }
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

fn virtual_addresses_of(network_id: &NetworkId) -> String {
    format!("virtual/{network_id}")
}
