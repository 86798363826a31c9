//! What MAAS believes about each machine.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::inventory::MachineId;
use crate::journal::{Journaled, Rows, Table};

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
    /// Whether the erase under way skips all but the ends of the disk.
    pub quick_erase: bool,
    /// MAAS no longer knows the machine.
    #[serde(default)]
    pub removed: bool,
    #[serde(default)]
    pub nic_swaps: u8,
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

#[derive(Default)]
pub struct Region {
    records: Table<MachineId, Record>,
    ready: BTreeSet<MachineId>,
    by_agent_name: BTreeMap<String, BTreeSet<MachineId>>,
}

impl Journaled for Region {
    type Changes = Rows<MachineId, Record>;

    fn take_changes(&mut self) -> Self::Changes {
        self.records.take_changes()
    }

    fn replay(&mut self, records: Self::Changes) {
        self.records.replay(records);
    }
}

impl Region {
    pub fn reindex(&mut self) {
        for (&id, record) in self.records.iter() {
            if record.status == Status::Ready {
                self.ready.insert(id);
            }
            if let Some(name) = &record.agent_name {
                self.by_agent_name.entry(name.clone()).or_default().insert(id);
            }
        }
    }

    /// Adds a new machine, as Ready.
    pub fn enlist(&mut self, id: MachineId) {
        self.records.insert(id, Record::default());
        self.ready.insert(id);
    }

    pub fn record(&self, id: MachineId) -> &Record {
        &self.records[&id]
    }

    pub fn record_mut(&mut self, id: MachineId) -> &mut Record {
        self.records.get_or_insert_with(id, Record::default)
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
        let Record { status, epoch, removed, nic_swaps, .. } = *record;
        let blank = Record { status, epoch, removed, nic_swaps, ..Record::default() };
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
