//! The handlers. They record what is wanted, wait a moment, and say how far it has come.

mod directories;
mod mappings;

use std::sync::Arc;

use domain::{Error, Result};
use mesh::{Reply, UserCall};
use proto::storage::v1::{
    CountFilesRequest, CountFilesResponse, Directory, EnsureDirectoryRequest, GetDirectoryRequest,
    MapMachineRequest, MapMachineResponse, RemoveDirectoryRequest,
    storage_service_server::StorageService,
};
use tonic::{Request, Response};

use crate::{reconcile::Context, store::Store};

pub struct Api {
    store: Store,
    context: Arc<Context>,
}

impl Api {
    pub fn new(context: Arc<Context>) -> Self {
        Self { store: context.store.clone(), context }
    }
}

#[tonic::async_trait]
impl StorageService for Api {
    async fn get_directory(&self, request: Request<GetDirectoryRequest>) -> Reply<Directory> {
        let (call, request) = UserCall::split(request)?;
        Ok(Response::new(directories::get(&self.store, &call.grant, request).await?))
    }

    async fn ensure_directory(&self, request: Request<EnsureDirectoryRequest>) -> Reply<Directory> {
        Ok(Response::new(directories::ensure(&self.store, request.into_inner()).await?))
    }

    async fn remove_directory(&self, request: Request<RemoveDirectoryRequest>) -> Reply<Directory> {
        Ok(Response::new(directories::remove(&self.store, request.into_inner()).await?))
    }

    async fn count_files(&self, request: Request<CountFilesRequest>) -> Reply<CountFilesResponse> {
        let files = directories::count_files(&self.context, request.into_inner()).await?;
        Ok(Response::new(CountFilesResponse { files }))
    }

    async fn map_machine(&self, request: Request<MapMachineRequest>) -> Reply<MapMachineResponse> {
        Ok(Response::new(mappings::map(&self.store, request.into_inner()).await?))
    }
}

/// MongoDB's integers are signed.
fn storable(field: &str, number: u64) -> Result<u64> {
    let too_large = |_| Error::invalid(field, format!("must be at most {}", i64::MAX));
    i64::try_from(number).map(|_| number).map_err(too_large)
}
