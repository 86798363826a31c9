use domain::{FlavorName, MacAddress, MachineId, page::Page};
use futures::TryStreamExt;
use mongodb::bson::{Document, doc};
use proto::baremetal::v1::MachineState;
use reconcile::Record;
use serde::Deserialize;
use store::{Result, mongo::Tx};

use super::{Store, aggregate, name, paged};
use crate::model::{Condition, Details, Machine, MachinePhase};
use domain::time::Time;

#[derive(Default)]
pub struct MachineFilter {
    pub state: MachineState,
    pub flavor: Option<FlavorName>,
    pub rack: Option<String>,
}

/// As much of a machine as a survey needs.
#[derive(Deserialize)]
pub struct Glance {
    #[serde(rename = "_id")]
    pub id: MachineId,
    pub version: u64,
    pub phase: MachinePhase,
    pub boot_mac: Option<MacAddress>,
    pub flavor: FlavorName,
    pub tested_at: Option<Time>,
    pub is_being_tested: bool,
}

impl Store {
    pub async fn list_machines(
        &self,
        wanted: &MachineFilter,
        page: &Page,
    ) -> Result<Vec<Record<Machine>>> {
        let mut filter = machines_in(wanted.state);
        filter.extend(wanted.flavor.iter().flat_map(|it| doc! { "resource.flavor": it.as_str() }));
        filter.extend(wanted.rack.iter().flat_map(|it| doc! { "resource.topology.rack": it }));
        paged(self.machines.collection(), filter, "_id", page).await
    }

    /// In the order of their ids.
    pub async fn glance_at_machines(&self) -> Result<Vec<Glance>> {
        let is_being_tested = doc! { "$or": [
            { "$eq": ["$resource.phase", name(MachinePhase::Inspecting)] },
            { "$and": [{ "$ne": ["$resource.trial", null] }, { "$eq": ["$resource.fault", null] }] },
        ] };
        let fields = doc! {
            "version": 1,
            "phase": "$resource.phase",
            "boot_mac": "$resource.boot_mac",
            "flavor": "$resource.flavor",
            "tested_at": "$resource.tested_at",
            "is_being_tested": is_being_tested,
        };
        let pipeline = [doc! { "$sort": { "_id": 1 } }, doc! { "$project": fields }];
        aggregate(self.machines.collection(), None, pipeline).await
    }

    pub async fn all_machines(&self) -> Result<Vec<Machine>> {
        let found = self.machines.collection().find(Document::new()).await?;
        Ok(found.map_ok(|record| record.resource).try_collect().await?)
    }

    /// Lets machines trade cables, which the unique indexes would refuse halfway. Each must be
    /// updated before the commit.
    pub async fn unplug(&self, tx: &mut Tx, ids: &[MachineId]) -> Result<()> {
        let ids: Vec<_> = ids.iter().map(MachineId::as_str).collect();
        let (machines, cabling) =
            (self.machines.collection(), doc! { "$unset": { "resource.cabling": 1 } });
        machines.update_many(doc! { "_id": { "$in": ids } }, cabling).session(tx.session()).await?;
        Ok(())
    }

    /// The registered machines that share an id, a port, a GUID or an address with any of these.
    pub async fn machines_overlapping(
        &self,
        tx: &mut Tx,
        machines: &[Details],
    ) -> Result<Vec<Record<Machine>>> {
        let cablings = || machines.iter().map(|machine| &machine.cabling);
        let ids: Vec<_> = machines.iter().map(|machine| machine.id.as_str()).collect();
        let ports: Vec<_> = cablings().flat_map(|cabling| &cabling.ports).collect();
        let guids: Vec<_> = cablings().flat_map(|cabling| cabling.guids()).collect();
        let addresses: Vec<_> = cablings().map(|cabling| cabling.address()).collect();
        let filter = doc! { "$or": [
            { "_id": { "$in": ids } },
            { "resource.cabling.ports": { "$in": mongodb::bson::serialize_to_bson(&ports)? } },
            { "resource.cabling.ib_guids": { "$in": guids } },
            { "resource.cabling.ib_address": { "$in": addresses } },
        ] };
        let mut found = self.machines.collection().find(filter).session(tx.session()).await?;
        Ok(found.stream(tx.session()).try_collect().await?)
    }
}

/// [`Machine::state`] as a filter.
fn machines_in(state: MachineState) -> Document {
    let filter = |Condition { phase, is_faulty, is_new }| {
        let is = if is_faulty { "$ne" } else { "$eq" };
        doc! { "resource.phase": name(phase), "resource.fault": { is: null }, "resource.is_new": is_new }
    };
    let any: Vec<_> = Condition::all().filter(|it| it.state() == state).map(filter).collect();
    if any.is_empty() {
        Document::new()
    } else {
        doc! { "$or": any }
    }
}
