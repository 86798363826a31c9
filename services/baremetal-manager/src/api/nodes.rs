use std::{sync::Arc, time::Duration};

use domain::{Code, Error, NodeId, Owner, Result, Scope, page::Page, parse, parse_optional};
use futures::future::try_join_all;
use mesh::{RepeatKey, Reply, UserCall, context::Origin};
use proto::baremetal::v1::{
    self as api, AllocateRequest, AllocateResponse, GetNodeRequest, ListNodesRequest,
    ListNodesResponse, ReleaseAllNodesRequest, ReleaseAllNodesResponse, ReleaseNodeRequest,
    node_service_server::NodeService,
};
use reconcile::Record;
use store::idempotency::{self, Replay};
use tokio::{sync::Semaphore, time::Instant};
use tonic::{Request, Response};

use super::wish;
use crate::{
    admission::{Admission, Wish},
    model::Node,
    store::Store,
};

/// How long a request waits for its twin's answer before it is told to come back.
const TWIN_PATIENCE: Duration = Duration::from_secs(3);
/// An admission outlives a caller who gives up. Unbounded, retries would bury a slow replica.
const MAX_ADMISSIONS: usize = 256;
/// How many nodes one call of `ReleaseAllNodes` releases.
const RELEASE_BATCH: i64 = 256;

#[derive(Clone)]
pub struct NodeApi {
    store: Store,
    admission: Arc<Admission>,
    admitting: Arc<Semaphore>,
}

#[tonic::async_trait]
impl NodeService for NodeApi {
    async fn allocate(&self, request: Request<AllocateRequest>) -> Reply<AllocateResponse> {
        let (UserCall { grant, repeat_key }, request) = UserCall::split(request)?;
        let owner = grant.project(&request.tenant_id, &request.project_id)?;
        let active = grant.tenant(&request.tenant_id).map(|tenant| tenant.active);
        // A repeat gets its first answer even if the request would no longer be valid.
        let (first, wish) = tokio::join!(
            self.replay(&grant.scope, repeat_key.as_ref()),
            wish::validate(&self.store, owner, request),
        );
        if let Some(first) = first? {
            return Ok(first);
        }
        let (active, wish) = (active?, Arc::new(wish?));
        if !active {
            let tenant_id = &wish.owner.tenant_id;
            return Err(Error::conflict(format!("tenant {tenant_id} is not ACTIVE")).into());
        }

        // In a task of its own, so that a caller who hangs up leaves no half-admitted order.
        let api = self.clone();
        let place = Arc::clone(&self.admitting).try_acquire_owned();
        let place = place.map_err(|_| Error::unavailable("too many orders at once; try again"))?;
        let admit = async move {
            let _place = place;
            api.admit_once(&wish, repeat_key.as_ref()).await
        };
        let admitted = tokio::spawn(Origin::current().run("admission", None, admit)).await;
        Ok(admitted.map_err(Error::internal)??)
    }

    async fn get_node(&self, request: Request<GetNodeRequest>) -> Reply<api::Node> {
        let (call, request) = UserCall::split(request)?;
        let node = self.node(&call.grant.scope, &parse("node_id", &request.node_id)?).await?;
        Ok(Response::new(Node::view(&node)))
    }

    async fn list_nodes(&self, request: Request<ListNodesRequest>) -> Reply<ListNodesResponse> {
        let (call, request) = UserCall::split(request)?;
        let scope = call.grant.within(&request.tenant_id, &request.project_id)?;
        let order_id = parse_optional("order_id", &request.order_id)?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let found =
            self.store.list_nodes(&scope, order_id.as_ref(), request.state(), &page).await?;
        let (nodes, next_page_token) = page.finish(found, |node| node.id().to_owned());
        let items = nodes.iter().map(Node::view).collect();
        Ok(Response::new(ListNodesResponse { items, next_page_token }))
    }

    async fn release_node(&self, request: Request<ReleaseNodeRequest>) -> Reply<api::Node> {
        let (call, request) = UserCall::split(request)?;
        let id = &parse("node_id", &request.node_id)?;
        self.node(&call.grant.scope, id).await?;

        let (nodes, drain) = (&self.store.nodes, request.drain);
        let release = |mut tx| async move {
            let mut node =
                nodes.get_in(&mut tx, id).await?.ok_or_else(|| Error::not_found("node", id))?;
            if node.resource.ending.is_none() {
                node = nodes.update(&mut tx, &node, |node| node.release(drain)).await?;
            }
            Ok((tx, Node::view(&node)))
        };
        Ok(idempotency::once(&self.store.db, call.repeat_key.as_ref(), release).await?)
    }

    async fn release_all_nodes(
        &self,
        request: Request<ReleaseAllNodesRequest>,
    ) -> Reply<ReleaseAllNodesResponse> {
        let request = request.into_inner();
        let tenant_id = parse("tenant_id", &request.tenant_id)?;
        let scope = match parse_optional("project_id", &request.project_id)? {
            Some(project_id) => Scope::Project(Owner { tenant_id, project_id }),
            None => Scope::Tenant(tenant_id),
        };
        let held = self.store.held_nodes(&scope, RELEASE_BATCH).await?;
        let releases = held.iter().map(|node| async {
            match self.store.nodes.save(node.change(Node::release_at_once)).await {
                // It still counts as remaining, so the caller's next repeat gets it.
                Err(store::Error::Contended) => Ok(()),
                saved => saved,
            }
        });
        try_join_all(releases).await?;
        let remaining = self.store.count_unended_nodes(&scope).await?;
        let remaining = remaining.try_into().unwrap_or(u32::MAX);
        Ok(Response::new(ReleaseAllNodesResponse { remaining }))
    }
}

impl NodeApi {
    pub fn new(store: Store, admission: Admission) -> Self {
        Self {
            store,
            admission: admission.into(),
            admitting: Semaphore::new(MAX_ADMISSIONS).into(),
        }
    }

    async fn node(&self, scope: &Scope, id: &NodeId) -> Result<Record<Node>> {
        self.store.node(scope, id).await?.ok_or_else(|| Error::not_found("node", id))
    }

    async fn replay(
        &self,
        scope: &Scope,
        key: Option<&RepeatKey>,
    ) -> Result<Option<Response<AllocateResponse>>> {
        let Some(key) = key else { return Ok(None) };
        let Some(first) = Replay::<AllocateResponse>::find(&self.store.db, key).await? else {
            return Ok(None);
        };
        if key.implied && !self.store.order_lives(scope, &first.reply.order_id).await? {
            first.forget(&self.store.db).await?;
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
