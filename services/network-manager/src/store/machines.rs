use domain::{MachineId, Scope};
use futures::{TryStreamExt, future::try_join_all};
use mongodb::bson::doc;
use reconcile::{Change, Record, Records, Resource, recovery::Rehoming};
use store::{Database, Error, Mongo, Result, Transaction, mongo::Tx};

use super::{Store, placements::Placed, pools};
use crate::model::{Cabling, Device, Machine, Seat, Wish};

/// Keeps a transaction short, since handlers and the other writer may want the same machines.
const FINDINGS_PER_COMMIT: usize = 128;

const TENANTS: [&str; 2] = ["resource.seat.tenant_id", "resource.leaving.seat.tenant_id"];

/// What a writer read back about one machine's task.
pub struct Finding {
    machine_id: MachineId,
    task: u64,
    result: Result<(), String>,
    miscabled: bool,
}

impl Finding {
    pub fn new(machine: &Machine, result: Result<(), String>) -> Self {
        Self { machine_id: machine.id.clone(), task: machine.task, result, miscabled: false }
    }

    pub fn miscabled(self, miscabled: bool) -> Self {
        Self { miscabled, ..self }
    }
}

pub async fn prepare(db: &Mongo) -> Result<()> {
    for device in [Device::Ndfc, Device::Ufm] {
        db.index(Machine::KIND, doc! { state_on(device): 1 }).await?;
    }
    for tenant in TENANTS {
        db.index(Machine::KIND, doc! { tenant: 1 }).await?;
    }
    Ok(())
}

impl Store {
    /// Records a wish, wakes the writers that it gives work to, and returns the machine.
    pub async fn place_machine(&self, wish: &Wish) -> Result<Machine> {
        match store::retry(|| self.placements.submit(wish.clone())).await? {
            Placed::Anew(machine) => self.wake_all(machine.awaited()).await.map(|()| machine),
            Placed::Before(machine) => Ok(machine),
        }
    }

    pub async fn wake_all(&self, devices: impl IntoIterator<Item = Device>) -> Result<()> {
        try_join_all(devices.into_iter().map(|device| self.wake(device))).await.map(drop)
    }

    pub async fn machines_awaiting(&self, device: Device) -> Result<Vec<Machine>> {
        let pending = self.machines.collection().find(doc! { state_on(device): "pending" }).await?;
        Ok(pending.map_ok(|record| record.resource).try_collect().await?)
    }

    /// The machines that hold an address of a tenant within `scope`.
    pub async fn seated_machines(&self, scope: &Scope) -> Result<Vec<Machine>> {
        let tenant = match scope.tenant_id() {
            Some(tenant_id) => doc! { "$eq": tenant_id.as_str() },
            None => doc! { "$type": "string" },
        };
        let filter = doc! { "$or": TENANTS.map(|key| doc! { key: &tenant }).to_vec() };
        let seated = self.machines.collection().find(filter).await?;
        Ok(seated.map_ok(|record| record.resource).try_collect().await?)
    }

    /// Replaces what is on record of these machines with where they were found.
    pub async fn reseat(&self, found: &[(&Rehoming, Option<Seat>)]) -> Result<()> {
        // All get up before any sits down, since one may have another's address by now.
        let standing = found.iter().map(|&(rehoming, _)| (rehoming, None));
        let seated = found.iter().filter(|(_, seat)| seat.is_some()).cloned();
        for round in [Vec::from_iter(standing), Vec::from_iter(seated)] {
            for found in round.chunks(FINDINGS_PER_COMMIT) {
                store::retry(|| self.try_reseat(found)).await?;
            }
        }
        Ok(())
    }

    async fn try_reseat(&self, found: &[(&Rehoming, Option<Seat>)]) -> Result<()> {
        let mut tx = self.db.begin().await?;
        let ids: Vec<_> = found.iter().map(|(rehoming, _)| &rehoming.machine_id).collect();
        let (stored, mut edits) =
            (self.machines.get_all_in(&mut tx, &ids).await?, Edits::default());
        for (Rehoming { machine_id, generation, ports, guids, .. }, seat) in found {
            if let Some(seat) = seat {
                pools::hold_host(&self.db, &mut tx, machine_id.as_str(), seat).await?;
            }
            let cabling = Cabling { ports: ports.clone(), guids: guids.clone() };
            let machine = Machine::found(machine_id.clone(), *generation, cabling, seat.clone());
            edits.put(stored.get(machine_id.as_str()), machine);
        }
        edits.write(&self.machines, &mut tx).await?;
        tx.commit().await
    }

    /// Notes a writer's findings, but for those whose machine has a new task by now.
    pub async fn note_findings(&self, device: Device, findings: &[Finding]) -> Result<()> {
        let mut more_work = false;
        for findings in findings.chunks(FINDINGS_PER_COMMIT) {
            more_work |= store::retry(|| self.try_note(device, findings)).await?;
        }
        if more_work { self.wake_all([Device::Ndfc, Device::Ufm]).await } else { Ok(()) }
    }

    /// True if a machine has finished leaving, and now waits to join.
    async fn try_note(&self, device: Device, findings: &[Finding]) -> Result<bool> {
        let mut tx = self.db.begin().await?;
        let ids: Vec<_> = findings.iter().map(|finding| &finding.machine_id).collect();
        let stored = self.machines.get_all_in(&mut tx, &ids).await?;
        let (mut edits, mut more_work) = (Edits::default(), false);
        for Finding { machine_id, task, result, miscabled } in findings {
            let found = stored.get(machine_id.as_str());
            let Some(before) = found.filter(|record| record.resource.task == *task) else {
                continue;
            };
            let mut machine = before.resource.clone();
            if device == Device::Ufm {
                machine.miscabled = *miscabled;
            }
            machine.note(device, result.clone());
            more_work |= machine.task != *task && !machine.is_settled();
            edits.put(Some(before), machine);
        }
        edits.write(&self.machines, &mut tx).await?;
        tx.commit().await?;
        Ok(more_work)
    }
}

/// One transaction's changes to machines, with the addresses that these no longer hold.
#[derive(Default)]
pub(super) struct Edits {
    new: Vec<Record<Machine>>,
    changes: Vec<Change<Machine>>,
    vacated: Vec<Seat>,
}

impl Edits {
    pub(super) fn put(&mut self, before: Option<&Record<Machine>>, after: Machine) {
        let Some(before) = before else { return self.new.push(Record::new(after)) };
        let vacated =
            before.resource.seats().filter(|&seat| !after.seats().any(|kept| kept == seat));
        self.vacated.extend(vacated.cloned());
        self.changes.push(before.change(|machine| *machine = after));
    }

    pub(super) async fn write(self, machines: &Records<Machine, Mongo>, tx: &mut Tx) -> Result<()> {
        machines.update_all(tx, &self.changes).await?;
        machines.insert_all(tx, &self.new).await.map_err(Error::lost_race)?;
        pools::free_hosts(machines.db(), tx, &self.vacated).await
    }
}

fn state_on(device: Device) -> String {
    format!("resource.{}.state", device.as_ref())
}
