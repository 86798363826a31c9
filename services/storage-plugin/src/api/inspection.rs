use domain::parse;
use futures::future::OptionFuture;
use mesh::Reply;
use proto::{
    common::v1::{Inspection, SiteChecks},
    storage::v1::{
        CheckStorageRequest, InspectStorageRequest,
        storage_inspection_service_server::StorageInspectionService,
    },
};
use tonic::{Request, Response};

use super::Api;
use crate::drivers::{gateway::Gateways, lustre::Lustre};

#[tonic::async_trait]
impl StorageInspectionService for Api {
    async fn inspect_storage(&self, request: Request<InspectStorageRequest>) -> Reply<Inspection> {
        let tenant_id = parse("tenant_id", &request.get_ref().tenant_id)?;
        Ok(Response::new(self.inspector.inspect(&self.context, &tenant_id).await?))
    }

    async fn check_storage(&self, _: Request<CheckStorageRequest>) -> Reply<SiteChecks> {
        let lustre = OptionFuture::from(self.context.lustre.as_ref().map(Lustre::check));
        let gateways = OptionFuture::from(self.context.gateways.as_ref().map(Gateways::check));
        let (lustre, gateways) = tokio::join!(lustre, gateways);
        Ok(Response::new(SiteChecks {
            checks: lustre.into_iter().chain(gateways).flatten().collect(),
        }))
    }
}
