use std::{sync::Arc, time::Duration};

use domain::{Code, Error, Result, Scope, page::Page, parse, parse_optional};
use futures::future::try_join_all;
use mesh::{RepeatKey, Reply, UserCall, context::Origin};
use proto::baremetal::v1::{
    self as api, AllocateRequest, AllocateResponse, GetNodeRequest, ListNodesRequest,
    ListNodesResponse, ReleaseAllNodesRequest, ReleaseAllNodesResponse, ReleaseNodeRequest,
    node_service_server::NodeService,
};
use store::idempotency::Replay;
use tokio::time::Instant;
use tonic::{Request, Response};

use super::{Api, wish};
use crate::{
    admission::Wish,
    model::{Node, NodePhase},
};

/// How long a request waits for its twin's answer before it is told to come back.
const TWIN_PATIENCE: Duration = Duration::from_secs(3);
/// How many nodes one call of `ReleaseAllNodes` releases.
const RELEASE_BATCH: i64 = 256;

#[tonic::async_trait]
impl NodeService for Api {
    async fn allocate(&self, request: Request<AllocateRequest>) -> Reply<AllocateResponse> {
        let (UserCall { grant, repeat_key }, request) = UserCall::split(request)?;
        let owner = grant.project(&request.tenant_id, &request.project_id)?;
        let active = grant.tenant(&request.tenant_id).map(|tenant| tenant.active);
        // A repeat gets its first answer even if the request would no longer be valid.
        let (first, wish) = tokio::join!(
            self.replay(&grant.scope, repeat_key.as_ref()),
            wish::validate(self.store(), &grant.scope, owner, request),
        );
        if let Some(first) = first? {
            return Ok(first);
        }
        let (active, wish) = (active?, Arc::new(wish?));
        if !active {
            let tenant_id = &wish.owner.tenant_id;
            return Err(Error::conflict(format!("tenant {tenant_id} is not ACTIVE")).into());
        }

        let api = self.clone();
        let admit = async move { api.admit_once(&wish, repeat_key.as_ref()).await };
        Ok(self.to_the_end(admit).await?)
    }

    async fn get_node(&self, request: Request<GetNodeRequest>) -> Reply<api::Node> {
        let (call, request) = UserCall::split(request)?;
        let node = self.node(&call.grant.scope, &request.node_id).await?;
        Ok(Response::new(Node::view(&node)))
    }

    async fn list_nodes(&self, request: Request<ListNodesRequest>) -> Reply<ListNodesResponse> {
        let (call, request) = UserCall::split(request)?;
        let scope = call.grant.within(&request.tenant_id, &request.project_id)?;
        let order_id = parse_optional("order_id", &request.order_id)?;
        let page =
            Page::parse(request.page_size, &request.page_token)?.reversed_if(request.newest_first);
        let (state, live) = (request.state(), request.live);
        let found = self.store().list_nodes(&scope, order_id.as_ref(), state, live, &page).await?;
        let (nodes, next_page_token) = page.finish(found, |node| node.id().to_owned());
        let items = nodes.iter().map(Node::view).collect();
        Ok(Response::new(ListNodesResponse { items, next_page_token }))
    }

    async fn release_node(&self, request: Request<ReleaseNodeRequest>) -> Reply<api::Node> {
        let (call, request) = UserCall::split(request)?;
        let drain_time = request.drain_seconds.map(drain_time).transpose()?;
        self.change_node(&call, &request.node_id, |node| {
            node.check_unprotected()?;
            node.forgo_successor();
            if node.ending.is_none() {
                node.drain_time = drain_time;
                node.release(request.drain.unwrap_or(drain_time.is_some()));
            } else if node.phase == NodePhase::Draining {
                let present = node.drain_time.unwrap_or(self.site.deadlines.drain);
                node.drain_time = drain_time.filter(|&time| time < present).or(node.drain_time);
                if request.drain == Some(false) {
                    node.evict();
                }
            }
            Ok(())
        })
        .await
    }

    async fn release_all_nodes(
        &self,
        request: Request<ReleaseAllNodesRequest>,
    ) -> Reply<ReleaseAllNodesResponse> {
        let request = request.into_inner();
        let tenant_id = parse("tenant_id", &request.tenant_id)?;
        let scope = Scope::named(tenant_id, &request.project_id)?;
        if let Scope::Tenant(tenant_id) = &scope {
            self.store().delete_reservations(tenant_id, None).await?;
        }
        let held = self.store().held_nodes(&scope, RELEASE_BATCH).await?;
        let releases = held.iter().map(|node| async {
            match self.store().nodes.save(node.change(Node::release_at_once)).await {
                // It still counts as remaining, so the caller's next repeat gets it.
                Err(store::Error::Contended) => Ok(()),
                saved => saved,
            }
        });
        try_join_all(releases).await?;
        let remaining = self.store().count_unended_nodes(&scope).await?;
        let remaining = remaining.try_into().unwrap_or(u32::MAX);
        Ok(Response::new(ReleaseAllNodesResponse { remaining }))
    }
}

impl Api {
    /// Admits in a task of its own, so that a caller who hangs up leaves no half-admitted order.
    pub(super) async fn to_the_end<T: Send + 'static>(
        &self,
        admit: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let place = Arc::clone(&self.admitting).try_acquire_owned();
        let place = place.map_err(|_| Error::unavailable("too many orders at once; try again"))?;
        let admit = async move {
            let _place = place;
            admit.await
        };
        tokio::spawn(Origin::current().run("admission", None, admit))
            .await
            .map_err(Error::internal)?
    }

    async fn replay(
        &self,
        scope: &Scope,
        key: Option<&RepeatKey>,
    ) -> Result<Option<Response<AllocateResponse>>> {
        let Some(key) = key else { return Ok(None) };
        let Some(first) = Replay::<AllocateResponse>::find(&self.store().db, key).await? else {
            return Ok(None);
        };
        if key.implied && !self.store().order_lives(scope, &first.reply.order_id).await? {
            first.forget(&self.store().db).await?;
            return Ok(None);
        }
        Ok(Some(first.into_response()))
    }

    async fn admit_once(
        &self,
        wish: &Arc<Wish>,
        key: Option<&RepeatKey>,
    ) -> Result<Response<AllocateResponse>> {
        let give_up_at = Instant::now() + TWIN_PATIENCE;
        while Instant::now() < give_up_at {
            match self.admission.admit(wish, key).await {
                Err(store::Error::Duplicate) => tokio::time::sleep(TWIN_PATIENCE / 30).await,
                settled => return Ok(Response::new(settled?)),
            }
            if let Some(first) = self.replay(&Scope::Project(wish.owner.clone()), key).await? {
                return Ok(first);
            }
        }
        Err(Error::new(Code::InProgress, "the same order is still being admitted; ask again"))
    }
}

fn drain_time(seconds: u32) -> Result<Duration> {
    let time = (1..=86_400).contains(&seconds).then(|| Duration::from_secs(seconds.into()));
    time.ok_or_else(|| Error::invalid("drain_seconds", "must be from 1 to 86400"))
}
