//! A tenant's changes queue here for their lock, so that a burst of them does not take every
//! connection only to wait in the database.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use domain::TenantId;
use tokio::sync::{Mutex, OwnedMutexGuard};

#[derive(Default)]
pub(super) struct Turns(parking_lot::Mutex<HashMap<Option<TenantId>, Weak<Mutex<()>>>>);

impl Turns {
    pub(super) async fn take(&self, tenant_id: Option<&TenantId>) -> OwnedMutexGuard<()> {
        self.queue_of(tenant_id).lock_owned().await
    }

    fn queue_of(&self, tenant_id: Option<&TenantId>) -> Arc<Mutex<()>> {
        let mut queues = self.0.lock();
        queues.retain(|_, queue| queue.strong_count() > 0);
        let known = queues.entry(tenant_id.cloned()).or_default();
        let queue = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&queue);
        queue
    }
}
