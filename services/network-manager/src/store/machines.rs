use domain::{Error, MachineId};
use futures::{StreamExt, TryStreamExt, stream};
use mongodb::bson::doc;
use reconcile::{Record, Resource};
use store::{Database, Mongo, Result, Transaction, mongo::Tx};

use super::{Store, pools};
use crate::model::{Device, Machine, Seat, Wish};

/// Keeps a transaction short, since handlers may want the same machines.
const FINDINGS_PER_COMMIT: usize = 16;
const COMMITS_AT_ONCE: usize = 32;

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
    for device in Device::ALL {
        db.index(Machine::KIND, doc! { state_on(device): 1 }).await?;
    }
    Ok(())
}

impl Store {
    /// Records a wish, and wakes the writers that it gives work to.
    pub async fn place_machine(&self, wish: &Wish) -> Result<()> {
        if let Some(machine) = store::retry(|| self.try_place(wish)).await? {
            for device in machine.awaited() {
                self.wake(device).await?;
            }
        }
        Ok(())
    }

    /// `None` for a repeat.
    async fn try_place(&self, wish: &Wish) -> Result<Option<Machine>> {
        let mut tx = self.db.begin().await?;
        let before = self.machines.get_in(&mut tx, &wish.machine_id).await?;
        let mut machine = match &before {
            Some(Record { resource, .. }) if resource.follows(wish) => {
                return tx.commit().await.map(|()| None);
            }
            Some(Record { resource, .. }) => resource.admit(wish).map(|()| resource.clone())?,
            None => Machine::unplaced(wish.machine_id.clone()),
        };
        let seat = self.seat_for(&mut tx, &machine, wish).await?;
        machine.place(wish, seat);
        match &before {
            Some(before) => self.save_machine(&mut tx, before, &machine).await?,
            None => drop(
                self.machines
                    .insert(&mut tx, machine.clone())
                    .await
                    .map_err(store::Error::lost_race)?,
            ),
        }
        tx.commit().await?;
        Ok(Some(machine))
    }

    /// A generation keeps the address that it was given first.
    async fn seat_for(&self, tx: &mut Tx, machine: &Machine, wish: &Wish) -> Result<Option<Seat>> {
        let Some((tenant_id, network_id)) = wish.network.clone() else { return Ok(None) };
        let network = self.tenants_network(tx, &tenant_id, &network_id).await?;
        let network = network.ok_or_else(|| Error::not_found("network", &network_id))?.resource;
        let plan = network.require_active()?;
        if machine.generation == wish.generation && machine.seat.is_some() {
            return Ok(machine.seat.clone());
        }
        let (layout, vlan, pkey) = (plan.layout, plan.gpu_worker.vlan, plan.pkey());
        let host = pools::draw_host(&self.db, tx, &network_id, layout, machine.id.as_str()).await?;
        Ok(Some(Seat { tenant_id, network_id, host, layout, vlan, pkey }))
    }

    pub async fn machines_awaiting(&self, device: Device) -> Result<Vec<Machine>> {
        let pending = self.machines.collection().find(doc! { state_on(device): "pending" }).await?;
        Ok(pending.map_ok(|record| record.resource).try_collect().await?)
    }

    /// Notes a writer's findings, but for those whose machine has a new task by now.
    pub async fn note_findings(&self, device: Device, findings: &[Finding]) -> Result<()> {
        // Side by side, since each query waits its turn among those of the callers who are polling.
        let commits = findings.chunks(FINDINGS_PER_COMMIT).map(|findings| async move {
            if store::retry(|| self.try_note(device, findings)).await? {
                for device in Device::ALL {
                    self.wake(device).await?;
                }
            }
            Ok(())
        });
        let commits: Vec<_> = commits.collect();
        stream::iter(commits).buffer_unordered(COMMITS_AT_ONCE).try_collect().await
    }

    /// True if a machine has finished leaving, and now waits to join.
    async fn try_note(&self, device: Device, findings: &[Finding]) -> Result<bool> {
        let mut tx = self.db.begin().await?;
        let mut more_work = false;
        for Finding { machine_id, task, result, miscabled } in findings {
            let found = self.machines.get_in(&mut tx, machine_id).await?;
            let Some(before) = found.filter(|record| record.resource.task == *task) else {
                continue;
            };
            let mut machine = before.resource.clone();
            if device == Device::Ufm {
                machine.miscabled = *miscabled;
            }
            machine.note(device, result.clone());
            more_work |= machine.task != *task && !machine.is_settled();
            self.save_machine(&mut tx, &before, &machine).await?;
        }
        tx.commit().await?;
        Ok(more_work)
    }

    /// Also frees the addresses that the machine no longer holds.
    async fn save_machine(
        &self,
        tx: &mut Tx,
        before: &Record<Machine>,
        after: &Machine,
    ) -> Result<()> {
        for seat in before.resource.seats() {
            if !after.seats().any(|kept| kept == seat) {
                pools::free_host(&self.db, tx, seat).await?;
            }
        }
        self.machines.update(tx, before, |machine| machine.clone_from(after)).await?;
        Ok(())
    }
}

fn state_on(device: Device) -> String {
    format!("resource.{}.state", device.as_ref())
}
