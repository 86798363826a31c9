//! Reads the devices for a tenant's report.

use domain::{Result, Scope, TenantId};
use futures::future::OptionFuture;
use proto::common::v1::{Inspection, IsolationLayer, Wall};
use reconcile::readings::Readings;

use super::{Books, Comparison};
use crate::{
    Context,
    drivers::lustre::Overview,
    model::{Duty, Exports},
};

const LUSTRE: &str = "Lustre";
const GATEWAY: &str = "the NFS gateway";

pub struct Inspector {
    lustre: Readings<Overview>,
    gateways: Readings<Vec<Exports>>,
}

impl Default for Inspector {
    fn default() -> Self {
        Self { lustre: Readings::of(LUSTRE), gateways: Readings::of(GATEWAY) }
    }
}

impl Inspector {
    pub async fn inspect(&self, context: &Context, tenant_id: &TenantId) -> Result<Inspection> {
        let store = &context.store;
        let earlier = Books::read(store, &Scope::Tenant(tenant_id.clone())).await?;
        let overview = earlier
            .has_nodemaps()
            .then(|| self.lustre.take(async { context.lustre()?.overview().await }));
        // Someone else's export can reach a tenant that has none of its own.
        let is_exposed =
            earlier.has_exports() || earlier.has_nodemaps() && context.gateways.is_some();
        let exports =
            is_exposed.then(|| self.gateways.take(async { context.gateways()?.read().await }));
        let (overview, exports) =
            tokio::join!(OptionFuture::from(overview), OptionFuture::from(exports));

        let (books, mut found) = (earlier.reread(store).await?, Comparison::default());
        match overview.as_deref() {
            Some(Ok(overview)) => found.add_nodemaps(context.lustre()?, overview, &books),
            Some(Err(why)) => {
                found.of(tenant_id).walls.push(Wall::unknown(IsolationLayer::Nodemap, LUSTRE, why))
            }
            None => {}
        }
        match exports.as_deref() {
            Some(Ok(shown)) => found.add_exports(shown, &books),
            Some(Err(why)) => {
                found.of(tenant_id).walls.push(Wall::unknown(IsolationLayer::Nfs, GATEWAY, why))
            }
            None => {}
        }
        let found = std::mem::take(found.of(tenant_id));
        if found.has_drift() {
            store.schedule.hasten(Duty::Patrol.as_ref()).await?;
            store.duties.nudge(&Duty::Patrol).await?;
        }
        Ok(Inspection { drifts: store.drifts.of(tenant_id).await?, ..found })
    }
}
