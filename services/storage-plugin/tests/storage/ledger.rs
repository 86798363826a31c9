//! Stands in for orbiter-metering, which this crate cannot link. It keeps one tenant's quota.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
};

use domain::{Error, OrderId, QuotaBreach, Result, TenantId, VolumeId};
use proto::metering::v1::StorageLeft;
use storage_plugin::drivers::metering::{Order, Quotas};

#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<Account>>);

#[derive(Default)]
pub struct Account {
    pub limit_gb: Option<u64>,
    /// Reserves, and then fails to say so.
    pub loses_replies: bool,
    held: BTreeMap<OrderId, (Option<VolumeId>, u64)>,
    returned: BTreeSet<OrderId>,
}

impl Account {
    pub fn used_gb(&self) -> u64 {
        self.by_holder().values().sum()
    }

    /// While it is resized, a holder counts once, at its larger size.
    fn by_holder(&self) -> BTreeMap<Option<VolumeId>, u64> {
        let mut sizes = BTreeMap::new();
        for (holder, gb) in self.held.values() {
            let size = sizes.entry(holder.clone()).or_default();
            *size = (*gb).max(*size);
        }
        sizes
    }
}

impl Ledger {
    pub fn account(&self) -> MutexGuard<'_, Account> {
        self.0.lock().unwrap()
    }
}

#[tonic::async_trait]
impl Quotas for Ledger {
    async fn reserve(&self, id: &OrderId, order: Order<'_>) -> Result<()> {
        let mut account = self.account();
        if account.returned.contains(id) {
            return Err(Error::conflict("the order was cancelled"));
        }
        let used = account.used_gb();
        account.held.insert(id.clone(), (order.volume.map(|ids| ids.1.clone()), order.gb));
        if let Some(limit) = account.limit_gb.filter(|&limit| account.used_gb() > limit.max(used)) {
            account.held.remove(id);
            let [limit, used, requested] = [limit, used, order.gb].map(u64::cast_signed);
            let resource = "storage_gb".into();
            return Err(Error::quota_exceeded(QuotaBreach { resource, limit, used, requested }));
        }
        if account.loses_replies { Err(Error::unavailable("no answer")) } else { Ok(()) }
    }

    async fn give_back(&self, id: &OrderId, _: &TenantId) -> Result<()> {
        let mut account = self.account();
        account.held.remove(id);
        account.returned.insert(id.clone());
        Ok(())
    }

    async fn left_by_volumes(&self, _: &TenantId) -> Result<StorageLeft> {
        let account = self.account();
        let volumes =
            account.by_holder().into_iter().filter_map(|(volume, gb)| volume.and(Some(gb)));
        let (limit_gb, taken) = (account.limit_gb, volumes.sum());
        Ok(StorageLeft {
            account_open: true,
            gb: limit_gb.map(|gb| gb.saturating_sub(taken)),
            limit_gb,
        })
    }
}
