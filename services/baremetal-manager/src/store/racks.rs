//! The whole fleet at a glance.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use mongodb::bson::doc;
use proto::baremetal::v1::{MachineState, Rack, RackedMachine};
use serde::Deserialize;
use store::Result;

use super::Store;
use crate::model::{Condition, MachinePhase};

#[derive(Deserialize)]
struct Row {
    #[serde(rename = "_id")]
    id: String,
    resource: Glance,
}

#[derive(Deserialize)]
struct Glance {
    topology: Place,
    phase: MachinePhase,
    fault: Option<String>,
    is_new: bool,
}

#[derive(Deserialize)]
struct Place {
    rack: String,
}

impl Store {
    pub async fn racks(&self) -> Result<Vec<Rack>> {
        let fields = doc! {
            "resource.topology.rack": 1, "resource.phase": 1, "resource.fault": 1, "resource.is_new": 1,
        };
        let machines = self.machines.collection().clone_with_type::<Row>();
        let mut rows = machines.find(doc! {}).projection(fields).batch_size(100_000).await?;
        let mut racks = BTreeMap::<_, Vec<_>>::new();
        while let Some(Row { id, resource }) = rows.try_next().await? {
            let Glance { topology, phase, fault, is_new } = resource;
            let faulty = fault.is_some();
            let state = Condition { phase, is_faulty: faulty, is_new }.state();
            if state != MachineState::Retired {
                let machine = RackedMachine { machine_id: id, state: state.into(), faulty };
                racks.entry(topology.rack).or_default().push(machine);
            }
        }
        let rack = |(name, mut machines): (String, Vec<RackedMachine>)| {
            machines.sort_unstable_by(|a, b| a.machine_id.cmp(&b.machine_id));
            Rack { name, machines }
        };
        Ok(racks.into_iter().map(rack).collect())
    }
}
