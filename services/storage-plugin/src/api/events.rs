use std::collections::BTreeSet;

use domain::{Scope, Service, TenantId};
use mesh::{Reply, events::from_producers};
use proto::events::v1::{DeliverRequest, DeliverResponse, event_service_server::EventService};
use tonic::{Request, Response};

use super::Api;
use crate::model::Directory;

#[tonic::async_trait]
impl EventService for Api {
    /// A directory that was never sized asks metering again. So a repeated event does no harm.
    async fn deliver(&self, request: Request<DeliverRequest>) -> Reply<DeliverResponse> {
        let events = from_producers(&request, &[Service::OrbiterMetering])?.iter();
        let changes = events.filter(|event| event.r#type == "quota.changed");
        let store = &self.context.store;
        for tenant_id in
            &changes.filter_map(|it| it.tenant_id.parse().ok()).collect::<BTreeSet<TenantId>>()
        {
            let follow = || async {
                match store.directory_of(&Scope::Platform, tenant_id).await? {
                    Some(known)
                        if known.resource.is_live() && known.resource.allowance.order.is_none() =>
                    {
                        store.directories.save(known.change(Directory::adjust)).await
                    }
                    _ => Ok(()),
                }
            };
            store::retry(follow).await?;
        }
        Ok(Response::new(DeliverResponse {}))
    }
}
