//! The handlers. They record what is wanted, and say how far it has come.

mod directories;
mod events;
mod inspection;
mod mappings;
mod mounts;
mod orders;
mod volumes;

use std::sync::Arc;

use domain::{Error, Result};
use mesh::{Grpc, Reply, UserCall};
use proto::{
    events::v1::event_service_server::EventServiceServer,
    storage::v1::{
        self as api,
        storage_inspection_service_server::StorageInspectionServiceServer,
        storage_service_server::{StorageService, StorageServiceServer},
        volume_service_server::VolumeServiceServer,
    },
};
use tonic::{Request, Response};

use crate::{Context, inspect::Inspector};

#[derive(Clone)]
pub struct Api {
    context: Arc<Context>,
    inspector: Arc<Inspector>,
}

impl Api {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, inspector: Arc::default() }
    }

    pub fn into_grpc(self) -> Grpc {
        Grpc::default()
            .with(StorageServiceServer::new(self.clone()))
            .with(VolumeServiceServer::new(self.clone()))
            .with(StorageInspectionServiceServer::new(self.clone()))
            .with(EventServiceServer::new(self))
    }
}

#[tonic::async_trait]
impl StorageService for Api {
    async fn get_directory(
        &self,
        request: Request<api::GetDirectoryRequest>,
    ) -> Reply<api::Directory> {
        let (call, request) = UserCall::split(request)?;
        Ok(Response::new(directories::get(&self.context, &call.grant, request).await?))
    }

    async fn order_directory(
        &self,
        request: Request<api::OrderDirectoryRequest>,
    ) -> Reply<api::Directory> {
        let (call, request) = UserCall::split(request)?;
        Ok(directories::order(&self.context, &call, request).await?)
    }

    async fn list_tiers(
        &self,
        request: Request<api::ListTiersRequest>,
    ) -> Reply<api::ListTiersResponse> {
        Ok(Response::new(orders::tiers(&self.context, request.get_ref())?))
    }

    async fn ensure_directory(
        &self,
        request: Request<api::EnsureDirectoryRequest>,
    ) -> Reply<api::Directory> {
        Ok(Response::new(directories::ensure(&self.context.store, request.into_inner()).await?))
    }

    async fn remove_directory(
        &self,
        request: Request<api::RemoveDirectoryRequest>,
    ) -> Reply<api::Directory> {
        Ok(Response::new(directories::remove(&self.context.store, request.into_inner()).await?))
    }

    async fn count_files(
        &self,
        request: Request<api::CountFilesRequest>,
    ) -> Reply<api::CountFilesResponse> {
        let files = directories::count_files(&self.context, request.into_inner()).await?;
        Ok(Response::new(api::CountFilesResponse { files }))
    }

    async fn list_mounts(
        &self,
        request: Request<api::ListMountsRequest>,
    ) -> Reply<api::ListMountsResponse> {
        let mounts = mounts::list(&self.context, request.into_inner()).await?;
        Ok(Response::new(api::ListMountsResponse { mounts }))
    }

    async fn map_machine(
        &self,
        request: Request<api::MapMachineRequest>,
    ) -> Reply<api::MapMachineResponse> {
        Ok(Response::new(mappings::map(&self.context, request.into_inner()).await?))
    }
}

/// MongoDB's integers are signed.
fn storable(field: &str, number: u64) -> Result<u64> {
    let too_large = |_| Error::invalid(field, format!("must be at most {}", i64::MAX));
    i64::try_from(number).map(|_| number).map_err(too_large)
}
