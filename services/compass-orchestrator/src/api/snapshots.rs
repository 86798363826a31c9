use std::time::Duration;

use domain::{Code, Error, SnapshotId, page::Page, parse, time};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use mesh::{Reply, UserCall};
use proto::{
    HttpBody,
    orchestrator::v1::{self as api, snapshot_service_server::SnapshotService},
};
use store::idempotency;
use tonic::{Request, Response, Status};

use super::Api;
use crate::{
    drivers::Archive,
    model::{Chore, Snapshot},
};

/// Between two that a user asks for, since the site pays for the bucket.
const LEAST_PAUSE: Duration = Duration::from_mins(10);

#[tonic::async_trait]
impl SnapshotService for Api {
    type DownloadSnapshotStream = BoxStream<'static, Result<HttpBody, Status>>;

    async fn list_snapshots(
        &self,
        request: Request<api::ListSnapshotsRequest>,
    ) -> Reply<api::ListSnapshotsResponse> {
        let (call, request) = UserCall::split(request)?;
        let cluster = self.cluster(&call.grant.scope, &request.cluster_id).await?.resource;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let (found, next_page_token) = page
            .finish(self.store().list_snapshots(&cluster, &page).await?, |it| it.id.to_string());
        let chore = self.store().chores.get(&Chore::snapshots_of(&cluster.id)).await?;
        let chore =
            chore.map(|it| it.resource).filter(|_| cluster.live && self.site.archive.is_some());
        Ok(Response::new(api::ListSnapshotsResponse {
            items: found.iter().map(Snapshot::view).collect(),
            next_page_token,
            next_at: chore.as_ref().map(|it| proto::time::encode(it.next_at)),
            problem: chore.and_then(|it| it.problem).unwrap_or_default(),
        }))
    }

    async fn take_snapshot(
        &self,
        request: Request<api::TakeSnapshotRequest>,
    ) -> Reply<api::TakeSnapshotResponse> {
        let (call, request) = UserCall::split(request)?;
        let (cluster, store) =
            (&self.managed(&call.grant, &request.cluster_id).await?, self.store());
        let ask = |mut tx| async move {
            cluster.check_live().and(cluster.blueprint()).and(self.archive())?;
            let chore = store.chores.get_in(&mut tx, &Chore::snapshots_of(&cluster.id)).await?;
            let (chore, now) = (chore.ok_or_else(|| cluster.is("not ACTIVE yet"))?, time::now());
            if let Some(Ok(pause)) =
                chore.resource.asked_at.map(|at| (at + LEAST_PAUSE - now).to_std())
            {
                return Err(Error::new(
                    Code::RateLimited,
                    "a snapshot was asked for within the last 10 minutes",
                )
                .retry_after(pause)
                .into());
            }
            store
                .chores
                .update(&mut tx, &chore, |it| (it.next_at, it.asked_at) = (now, Some(now)))
                .await?;
            Ok((
                tx,
                api::TakeSnapshotResponse {
                    cluster_id: cluster.id.to_string(),
                    tenant_id: cluster.owner.tenant_id.to_string(),
                },
            ))
        };
        Ok(idempotency::once(&store.db, call.repeat_key.as_ref(), ask).await?)
    }

    async fn download_snapshot(
        &self,
        request: Request<api::DownloadSnapshotRequest>,
    ) -> Reply<Self::DownloadSnapshotStream> {
        let (call, request) = UserCall::split(request)?;
        let cluster = self.cluster(&call.grant.scope, &request.cluster_id).await?.resource;
        let id: SnapshotId = parse("snapshot_id", &request.snapshot_id)?;
        let snapshot = self
            .store()
            .snapshot(&cluster, &id)
            .await?
            .ok_or_else(|| Error::not_found("snapshot", id))?;
        let chunks = self.archive()?.read(self.store().db.clone(), snapshot).await?;
        let body = |data| HttpBody { content_type: "application/octet-stream".into(), data };
        Ok(Response::new(chunks.map_ok(body).err_into().boxed()))
    }
}

impl Api {
    fn archive(&self) -> domain::Result<&Archive> {
        self.site.archive.as_ref().ok_or_else(|| Error::conflict("this site keeps no snapshots"))
    }
}
