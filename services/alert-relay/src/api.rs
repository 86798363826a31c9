//! The gRPC handlers.

mod alerts;
mod dead_letters;
mod events;
mod feed;
mod subscriptions;
mod wish;

use domain::{Grant, Result};

use crate::store::events::Sight;

fn sight(grant: &Grant, tenant_id: &str, project_id: &str) -> Result<Sight> {
    Ok(Sight { caller: grant.scope.clone(), asked: grant.within(tenant_id, project_id)? })
}
