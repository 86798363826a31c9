//! Which machines are free, and for whom.

use std::collections::{BTreeMap, HashMap};

use domain::{FlavorName, MachineId, Scope, TenantId, page::Page};
use futures::TryStreamExt;
use mongodb::{
    Collection,
    bson::{Document, doc},
};
use reconcile::{Record, Resource};
use serde::Deserialize;
use store::{Mongo, Result, mongo::Tx};

use super::{Store, Tally, aggregate, name, paged};
use crate::{
    model::{Machine, MachinePhase, Node, Reservation, Topology},
    placement::{self, Pool},
};

const RESERVATIONS: &str = "reservations";

pub(super) async fn prepare(db: &Mongo) -> Result<()> {
    // It holds all that `pool` reads, so that no document is fetched.
    let free = doc! {
        "resource.phase": 1, "resource.flavor": 1, "resource.generation": 1, "_id": 1,
        "resource.topology.ib_switch": 1, "resource.topology.rack": 1, "resource.topology.nvlink_domain": 1,
    };
    db.index(Machine::KIND, free).await?;
    db.index(
        Machine::KIND,
        doc! { "resource.holder": 1, "resource.flavor": 1, "resource.phase": 1 },
    )
    .await?;
    db.index(RESERVATIONS, doc! { "flavor": 1 }).await
}

impl Store {
    /// Fails at once as contended if another transaction is choosing machines of this flavor.
    /// Otherwise a stream of small orders could abort a large one for ever.
    pub async fn take_turn_at(&self, tx: &mut Tx, flavor: &FlavorName) -> Result<()> {
        let (flavors, turn) = (self.flavors(), doc! { "$inc": { "turns": 1_i64 } });
        let found = flavors
            .update_one(doc! { "name": flavor.as_str() }, turn)
            .session(tx.session())
            .await?;
        if found.matched_count == 0 {
            return Err(
                domain::Error::invalid("flavor", format!("{flavor} was just deleted")).into()
            );
        }
        Ok(())
    }

    pub async fn pool(&self, tx: &mut Tx, flavor: &FlavorName) -> Result<Pool> {
        #[derive(Deserialize)]
        struct Free {
            #[serde(rename = "_id")]
            id: MachineId,
            resource: Placed,
        }
        #[derive(Deserialize)]
        struct Placed {
            topology: Topology,
        }

        let machines = self.machines.collection().clone_with_type::<Free>();
        let find = machines
            .find(doc! { "resource.phase": name(MachinePhase::Available), "resource.flavor": flavor.as_str() })
            .sort(doc! { "resource.generation": 1, "_id": 1 })
            .projection(doc! {
                "resource.topology.ib_switch": 1, "resource.topology.rack": 1, "resource.topology.nvlink_domain": 1,
            })
            .batch_size(100_000);
        let free: Vec<_> =
            find.session(tx.session()).await?.stream(tx.session()).try_collect().await?;
        // The server's `$group` takes three times as long as sending it all.
        let mut cells = BTreeMap::<_, Vec<_>>::new();
        for Free { id, resource } in free {
            cells.entry(resource.topology).or_default().push(id);
        }
        Ok(Pool::new(cells, self.owed(Some(tx), flavor).await?))
    }

    /// The free machine nearest to the node's, among those that it has not had.
    pub async fn stand_in(&self, tx: &mut Tx, node: &Node) -> Result<Option<Record<Machine>>> {
        let pool = self.pool(tx, &node.flavor.name).await?;
        match pool.nearest(&node.owner.tenant_id, &node.hold.topology, &node.used_machines()) {
            Some(id) => self.machines.get_in(tx, id).await,
            None => Ok(None),
        }
    }

    /// How many machines of each flavor a tenant could order, or anyone without a reservation.
    pub async fn availability(&self, to: Option<&TenantId>) -> Result<BTreeMap<FlavorName, u32>> {
        let free = doc! { "resource.phase": name(MachinePhase::Available) };
        let mut counts = BTreeMap::new();
        for Tally { key: flavor, count } in self.tally(None, free, "$resource.flavor").await? {
            let available =
                placement::available(count as usize, &self.owed(None, &flavor).await?, to);
            counts.insert(flavor, available.try_into().unwrap_or(count));
        }
        Ok(counts)
    }

    pub async fn count_leased(
        &self,
        tx: &mut Tx,
        tenant_id: &TenantId,
        flavor: &FlavorName,
    ) -> Result<u32> {
        Ok(self.leased(Some(tx), &[tenant_id.as_str()], flavor).await?.into_values().sum())
    }

    pub async fn put_reservation(&self, tx: &mut Tx, reservation: &Reservation) -> Result<()> {
        let (reservations, same) = (self.reservations(), doc! { "_id": &reservation.id });
        reservations.replace_one(same, reservation).upsert(true).session(tx.session()).await?;
        Ok(())
    }

    /// Of one flavor, or of all. False if there was none.
    pub async fn delete_reservations(
        &self,
        tenant_id: &TenantId,
        flavor: Option<&FlavorName>,
    ) -> Result<bool> {
        let mut filter = doc! { "tenant_id": tenant_id.as_str() };
        filter.extend(flavor.iter().flat_map(|flavor| doc! { "flavor": flavor.as_str() }));
        Ok(self.db.write_alone(self.reservations().delete_many(filter)).await?.deleted_count > 0)
    }

    /// Also those whose time is up.
    pub async fn list_reservations(&self, scope: &Scope, page: &Page) -> Result<Vec<Reservation>> {
        let own = scope.tenant_id().map(|tenant_id| doc! { "tenant_id": tenant_id.as_str() });
        paged(self.reservations(), own.unwrap_or_default(), "_id", page).await
    }

    pub(super) async fn reservations_in_force(
        &self,
        tx: Option<&mut Tx>,
        filter: Document,
    ) -> Result<Vec<Reservation>> {
        let mut all: Vec<Reservation> =
            aggregate(self.reservations(), tx, [doc! { "$match": filter }]).await?;
        all.retain(Reservation::is_in_force);
        Ok(all)
    }

    pub async fn owed(
        &self,
        mut tx: Option<&mut Tx>,
        flavor: &FlavorName,
    ) -> Result<HashMap<TenantId, usize>> {
        let reservations = self
            .reservations_in_force(tx.as_deref_mut(), doc! { "flavor": flavor.as_str() })
            .await?;
        if reservations.is_empty() {
            return Ok(HashMap::new());
        }
        let tenants: Vec<_> = reservations.iter().map(|it| it.tenant_id.as_str()).collect();
        let leased = self.leased(tx, &tenants, flavor).await?;
        let owed = |Reservation { tenant_id, count, .. }| {
            let owed = count.saturating_sub(leased.get(&tenant_id).copied().unwrap_or(0));
            (tenant_id, owed as usize)
        };
        Ok(reservations.into_iter().map(owed).collect())
    }

    async fn leased(
        &self,
        tx: Option<&mut Tx>,
        tenants: &[&str],
        flavor: &FlavorName,
    ) -> Result<HashMap<TenantId, u32>> {
        let filter = doc! {
            "resource.holder": { "$in": tenants },
            "resource.flavor": flavor.as_str(),
            "resource.phase": name(MachinePhase::Leased),
        };
        let tallies = self.tally(tx, filter, "$resource.holder").await?;
        Ok(tallies.into_iter().map(|Tally { key, count }| (key, count)).collect())
    }

    async fn tally<K>(
        &self,
        tx: Option<&mut Tx>,
        filter: Document,
        by: &str,
    ) -> Result<Vec<Tally<K>>>
    where
        K: serde::de::DeserializeOwned + Send + Sync,
    {
        let pipeline =
            [doc! { "$match": filter }, doc! { "$group": { "_id": by, "count": { "$sum": 1 } } }];
        aggregate(self.machines.collection(), tx, pipeline).await
    }

    pub(super) fn reservations(&self) -> Collection<Reservation> {
        self.db.collection(RESERVATIONS)
    }
}
