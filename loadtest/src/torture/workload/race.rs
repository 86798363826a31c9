//! A crowd that wants the last unit of a tenant's quota.

use std::sync::atomic::Ordering;

use anyhow::Result;
use futures::future::try_join_all;

use super::{Workload, nodes::Wish, tenants::Tenant};
use crate::audit::{journal::Key, views::NodeState};

pub const LIMIT: usize = 1;
const CLIENTS: usize = 64;

impl Workload {
    /// The winner holds its node until the crowd is gone, so there should be only one.
    pub(super) async fn race(&self, tenant: &Tenant) -> Result<()> {
        let user = &tenant.admin;
        // Most give up after one attempt, or the crowd's retries would be the whole workload.
        let key = |nth| if nth % 8 == 0 { Key::Idempotency } else { Key::None };
        let wish = |nth| Wish::one(key(nth));
        let receipts =
            try_join_all((0..CLIENTS).map(|nth| self.place(tenant, user, wish(nth)))).await?;
        let won: Vec<_> =
            receipts.into_iter().flatten().flat_map(|receipt| receipt.nodes).collect();
        self.races.fetch_add(usize::from(!won.is_empty()), Ordering::Relaxed);

        // An attempt that was given up on may have won too.
        for node in won.into_iter().chain(self.list(user, NodeState::Active).await?) {
            self.release(&user.token, &node.node_id, false).await?;
        }
        Ok(())
    }
}
