//! What MAAS believes about each machine.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::inventory::{Inventory, MachineId};

/// The statuses that a commissioned machine passes through, under MAAS's numbers and names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, strum::Display)]
pub enum Status {
    #[default]
    Ready = 4,
    Deployed = 6,
    Broken = 8,
    Deploying = 9,
    Allocated = 10,
    #[strum(to_string = "Failed deployment")]
    FailedDeployment = 11,
    Releasing = 12,
    #[strum(to_string = "Disk erasing")]
    DiskErasing = 14,
    #[strum(to_string = "Failed disk erasing")]
    FailedDiskErasing = 15,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Record {
    status: Status,
    /// Counts changes of status, so that an interrupted operation can tell that it is over.
    epoch: u64,
    agent_name: Option<String>,
    pub message: Option<String>,
    pub annotations: BTreeMap<String, String>,
    /// The operating system and its series.
    pub image: Option<(String, String)>,
    pub user_data: Arc<str>,
    /// Whether the erase under way skips all but the ends of the disk.
    pub quick_erase: bool,
}

impl Record {
    pub fn status(&self) -> Status {
        self.status
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn agent_name(&self) -> Option<&str> {
        self.agent_name.as_deref()
    }

    /// There is one user, so an owned machine is always the caller's.
    pub fn is_owned(&self) -> bool {
        !matches!(self.status, Status::Ready | Status::Broken)
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Region {
    records: Vec<Record>,
    ready: BTreeSet<MachineId>,
    by_agent_name: BTreeMap<String, BTreeSet<MachineId>>,
}

impl Region {
    /// Adds the machines that it does not know yet, as Ready.
    pub fn enlist(&mut self, inventory: Inventory) {
        let known = self.records.len();
        self.ready.extend(inventory.machines().filter(|id| id.index() >= known));
        self.records.resize_with(inventory.count(), Record::default);
    }

    pub fn record(&self, id: MachineId) -> &Record {
        &self.records[id.index()]
    }

    pub fn record_mut(&mut self, id: MachineId) -> &mut Record {
        &mut self.records[id.index()]
    }

    pub fn is_deployed(&self, id: MachineId) -> bool {
        self.record(id).status == Status::Deployed
    }

    /// The Ready machines, smallest first.
    pub fn ready(&self) -> impl Iterator<Item = MachineId> {
        self.ready.iter().copied()
    }

    pub fn with_agent_name(&self, name: &str) -> impl Iterator<Item = MachineId> {
        self.by_agent_name.get(name).into_iter().flatten().copied()
    }

    pub fn set_status(&mut self, id: MachineId, status: Status) {
        let record = self.record_mut(id);
        record.status = status;
        record.epoch += 1;
        record.message = None;
        if status == Status::Ready {
            self.ready.insert(id);
        } else {
            self.ready.remove(&id);
        }
    }

    pub fn allocate(&mut self, id: MachineId, agent_name: Option<&str>) {
        self.set_status(id, Status::Allocated);
        if let Some(name) = agent_name {
            self.record_mut(id).agent_name = Some(name.to_owned());
            self.by_agent_name.entry(name.to_owned()).or_default().insert(id);
        }
    }

    /// Forgets everything about the machine's last holder.
    pub fn disown(&mut self, id: MachineId) {
        let record = self.record_mut(id);
        let blank = Record { status: record.status, epoch: record.epoch, ..Record::default() };
        if let Some(name) = std::mem::replace(record, blank).agent_name
            && let Some(machines) = self.by_agent_name.get_mut(&name)
        {
            machines.remove(&id);
            if machines.is_empty() {
                self.by_agent_name.remove(&name);
            }
        }
    }
}
