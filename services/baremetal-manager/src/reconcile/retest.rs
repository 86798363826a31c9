//! Gives idle machines another burn-in, since nothing watches one that is switched off.

use domain::{Result, time};
use store::{Database, Transaction};

use super::Site;
use crate::{
    model::{Entry, Happening, Machine, MachinePhase},
    store::Glance,
};

impl Site {
    /// The longest untested come first. It takes no machine that a reservation or a repair needs.
    pub(super) async fn retest(&self, fleet: &[Glance]) -> Result<()> {
        let stale = Some(time::now() - self.fleet.retest_after);
        let is_due = |machine: &&Glance| {
            machine.phase == MachinePhase::Available && machine.tested_at < stale
        };
        let mut due: Vec<_> = fleet.iter().filter(is_due).collect();
        if due.is_empty() {
            return Ok(());
        }
        due.sort_by_key(|machine| machine.tested_at);
        let mut spare = self.store.availability(None).await?;
        let mut tx = self.store.db.begin().await?;
        for (flavor, left) in &mut spare {
            *left =
                left.saturating_sub(self.store.count_being_replaced(&mut tx, flavor).await? as u32);
        }
        drop(tx);
        due.retain(|machine| {
            let left = spare.get_mut(&machine.flavor).filter(|left| **left > 0);
            left.map(|left| *left -= 1).is_some()
        });
        let busy = fleet.iter().filter(|machine| machine.is_being_tested).count();
        for machine in due.into_iter().take(self.fleet.retests_at_once.saturating_sub(busy)) {
            store::retry(|| self.begin_retest(machine)).await?;
        }
        Ok(())
    }

    /// Does nothing to a machine that has moved on.
    async fn begin_retest(&self, seen: &Glance) -> store::Result<()> {
        let store = &self.store;
        let mut tx = store.db.begin().await?;
        let record = store.machines.get_in(&mut tx, &seen.id).await?;
        let Some(record) = record.filter(|record| record.version == seen.version) else {
            return Ok(());
        };
        let doubt = |machine: &mut Machine| {
            machine.proven = false;
            machine.settle();
        };
        store.machines.update(&mut tx, &record, doubt).await?;
        store.note(&mut tx, &[Entry::new(&seen.id, Happening::RetestBegun, "")]).await?;
        tx.commit().await
    }
}
