use std::collections::{BTreeSet, HashMap};

use domain::{Error, NetworkId, Scope, TenantId, page::Page};
use futures::TryStreamExt;
use mongodb::bson::{Document, doc};
use reconcile::{Record, Resource};
use store::{
    Database, Mongo, Result, Transaction,
    mongo::{Tx, paged},
};

use super::{
    Spare, Stock, Store,
    pools::{self, Level},
};
use crate::model::{Device, Ending, Link, Network, PKey, Phase, Plan, Seat};

const PKEY: &str = "resource.plan.partition.pkey";

pub async fn prepare(db: &Mongo) -> Result<()> {
    db.index(Network::KIND, doc! { "resource.tenant_id": 1, "_id": 1 }).await?;
    db.index(Network::KIND, doc! { "resource.phase": 1 }).await?;
    for device in Link::DEVICES {
        db.index(Network::KIND, doc! { link_on(device): 1 }).await?;
    }
    db.index(Network::KIND, doc! { PKEY: 1 }).await
}

/// For handlers.
impl Store {
    pub async fn network(&self, scope: &Scope, id: &NetworkId) -> Result<Record<Network>> {
        let found =
            self.networks.collection().find_one(within(scope, doc! { "_id": id.as_str() })).await?;
        let found = found.filter(|it| it.resource.lies_within(scope));
        Ok(found.ok_or_else(|| Error::not_found("network", id))?)
    }

    pub async fn list_networks(&self, scope: &Scope, page: &Page) -> Result<Vec<Record<Network>>> {
        let mut filter = doc! {
                        "resource.phase": { "$ne": Phase::Deleted.name() },
        };
        if let Some(own) = scope.project_ids() {
            filter.insert(
                "$or",
                vec![
                    doc! { "resource.project_id": null },
                    doc! { "resource.project_id": { "$in": own } },
                ],
            );
        }
        paged(self.networks.collection(), within(scope, filter), "_id", page).await
    }

    /// The oldest default network that is not being torn down.
    pub async fn default_network(&self, scope: &Scope) -> Result<Option<Record<Network>>> {
        let live = doc! { "resource.is_default": true, "resource.ending": null };
        let live = self.find_networks(within(scope, live)).await?;
        Ok(live
            .into_iter()
            .min_by_key(|record| (record.progress.created_at, record.resource.id.clone())))
    }

    /// Stores the network with all its identifiers, unless it is there already.
    pub async fn ensure_network(
        &self,
        stock: &Stock,
        tenant_id: &TenantId,
        id: &NetworkId,
    ) -> Result<()> {
        store::retry(|| async {
            let mut tx = self.db.begin().await?;
            if self.tenants_network(&mut tx, tenant_id, id).await?.is_none() {
                let plan = self.obtain_plan(&mut tx, stock, (tenant_id, id), &[]).await?;
                let network = Network::new(id.clone(), tenant_id.clone(), plan, None);
                self.networks.insert(&mut tx, network).await.map_err(store::Error::lost_race)?;
            }
            tx.commit().await
        })
        .await
    }

    /// The networks that the tenant ordered go with it.
    pub async fn remove_network(&self, tenant_id: &TenantId, id: &NetworkId) -> Result<()> {
        store::retry(|| async {
            let mut tx = self.db.begin().await?;
            match self.tenants_network(&mut tx, tenant_id, id).await? {
                Some(record) if record.resource.ending == Some(Ending::Removed) => {}
                Some(record) => {
                    let mut doomed = self.networks_in(&mut tx, tenant_id).await?;
                    doomed.retain(|it| !it.resource.is_default && it.resource.id != *id);
                    doomed.push(record);
                    let end = |it: &Record<Network>| it.change(|it| it.end(Ending::Removed));
                    self.networks
                        .update_all(&mut tx, &Vec::from_iter(doomed.iter().map(end)))
                        .await?;
                }
                None => {
                    let tombstone = Network::tombstone(id.clone(), tenant_id.clone());
                    self.networks
                        .insert(&mut tx, tombstone)
                        .await
                        .map_err(store::Error::lost_race)?;
                }
            }
            tx.commit().await
        })
        .await
    }

    pub async fn levels(&self, stock: &Stock) -> Result<Vec<Level>> {
        pools::levels(&self.db, stock).await
    }

    /// All of a tenant's networks that are not deleted.
    pub(super) async fn networks_in(
        &self,
        tx: &mut Tx,
        tenant_id: &TenantId,
    ) -> Result<Vec<Record<Network>>> {
        let filter = doc! {
            "resource.tenant_id": tenant_id.as_str(),
            "resource.phase": { "$ne": Phase::Deleted.name() },
        };
        let mut found = self.networks.collection().find(filter).session(tx.session()).await?;
        Ok(found.stream(tx.session()).try_collect().await?)
    }

    /// `None` if the id is unused, and an error if it is another tenant's.
    pub(super) async fn tenants_network(
        &self,
        tx: &mut Tx,
        tenant_id: &TenantId,
        id: &NetworkId,
    ) -> Result<Option<Record<Network>>> {
        match self.networks.get_in(tx, id).await? {
            Some(record) if record.resource.tenant_id != *tenant_id => {
                Err(Error::not_found("network", id).into())
            }
            own => Ok(own),
        }
    }
}

/// For the loops and start-up, which work for the whole site.
impl Store {
    pub async fn networks_awaiting(&self, device: Device) -> Result<Vec<Record<Network>>> {
        let phases: Vec<_> = Phase::of(device).iter().map(|phase| phase.name()).collect();
        self.find_networks(doc! { "resource.phase": { "$in": phases } }).await
    }

    /// A link waits until its network is there.
    pub async fn links_awaiting(&self, device: Device) -> Result<Vec<Record<Network>>> {
        let phases = [Phase::Active, Phase::Draining].map(Phase::name).to_vec();
        self.find_networks(doc! { link_on(device): "pending", "resource.phase": { "$in": phases } })
            .await
    }

    /// The networks within `scope` that may have something on a device.
    pub async fn planned_networks(&self, scope: &Scope) -> Result<Vec<Network>> {
        let found = self.find_networks(within(scope, doc! { "resource.plan": { "$ne": null } }));
        Ok(found.await?.into_iter().map(|record| record.resource).collect())
    }

    pub async fn has_ordered_networks(&self, tenant_id: &TenantId) -> Result<bool> {
        self.has_network(doc! {
            "resource.tenant_id": tenant_id.as_str(),
            "resource.is_default": false,
            "resource.plan": { "$ne": null },
        })
        .await
    }

    pub async fn networks_of(&self, seats: &[&Seat]) -> Result<HashMap<NetworkId, Network>> {
        let ids: BTreeSet<_> = seats.iter().map(|seat| seat.network_id.as_str()).collect();
        let found = self.find_networks(doc! { "_id": { "$in": Vec::from_iter(ids) } }).await?;
        Ok(found.into_iter().map(|record| (record.resource.id.clone(), record.resource)).collect())
    }

    pub async fn machines_in(&self, id: &NetworkId) -> Result<u64> {
        pools::hosts_in(&self.db, id).await
    }

    /// Whether a network other than `id` has made this partition ours.
    pub async fn partition_is_shared(&self, id: &NetworkId, pkey: PKey) -> Result<bool> {
        let mut filter = other_holders(id, pkey);
        filter.insert("resource.plan.partition.ours", true);
        self.has_network(filter).await
    }

    pub async fn note_link(
        &self,
        device: Device,
        seen: &Network,
        finding: &Result<(), String>,
    ) -> Result<()> {
        let Some(link) = &seen.link else { return Ok(()) };
        let note = |network: &mut Network| network.note_link(device, link, finding.clone());
        self.change_network(&seen.id, seen.phase, note).await
    }

    /// Changes a network unless it has left `phase`, and frees what it thereby lets go of.
    pub async fn change_network(
        &self,
        id: &NetworkId,
        phase: Phase,
        change: impl Fn(&mut Network),
    ) -> Result<()> {
        store::retry(|| async {
            let mut tx = self.db.begin().await?;
            let found = self.networks.get_in(&mut tx, id).await?;
            let Some(before) = found.filter(|record| record.resource.phase == phase) else {
                return Ok(());
            };
            let after = self.networks.update(&mut tx, &before, &change).await?;
            let (had, has) = (before.resource.plan.as_ref(), after.resource.plan.as_ref());
            if let (Some(pkey), None) = (had.and_then(Plan::pkey), has.and_then(Plan::pkey)) {
                let networks = self.networks.collection();
                if networks.find_one(other_holders(id, pkey)).session(tx.session()).await?.is_none()
                {
                    pools::free_pkey(&self.db, &mut tx, pkey).await?;
                }
            }
            if has.is_none() {
                pools::free_plan(&self.db, &mut tx, id).await?;
            }
            tx.commit().await
        })
        .await
    }

    pub async fn has_partitions(&self) -> Result<bool> {
        self.has_network(doc! { PKEY: { "$exists": true } }).await
    }

    pub async fn has_firewalls(&self) -> Result<bool> {
        self.has_network(doc! { "resource.link.policy": { "$ne": null } }).await
    }

    pub async fn has_egress(&self) -> Result<bool> {
        self.has_network(doc! { "resource.link.policy.egress_nat": true }).await
    }

    pub async fn has_other_worker_prefix(&self, prefix: u8) -> Result<bool> {
        let other = doc! { "$exists": true, "$ne": i32::from(prefix) };
        let is_other = |spare: &Spare| spare.plan.layout.worker_prefix != prefix;
        Ok(self.has_network(doc! { "resource.plan.layout.worker_prefix": other }).await?
            || self.spares().await?.iter().any(is_other))
    }

    async fn has_network(&self, filter: Document) -> Result<bool> {
        Ok(self.networks.collection().find_one(filter).await?.is_some())
    }

    async fn find_networks(&self, filter: Document) -> Result<Vec<Record<Network>>> {
        Ok(self.networks.collection().find(filter).await?.try_collect().await?)
    }
}

/// Networks belong to a tenant as a whole, so each of its projects sees them.
fn within(scope: &Scope, mut filter: Document) -> Document {
    if let Some(tenant_id) = scope.tenant_id() {
        filter.insert("resource.tenant_id", tenant_id.as_str());
    }
    filter
}

fn other_holders(id: &NetworkId, PKey(pkey): PKey) -> Document {
    doc! { PKEY: pkey, "_id": { "$ne": id.as_str() } }
}

fn link_on(device: Device) -> String {
    format!("resource.link.{}.state", device.as_ref())
}
