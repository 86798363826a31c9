//! Stands in for the services, and shows what the edge sent them.

use std::{
    collections::BTreeMap,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use domain::{Code, Error, QuotaBreach};
use futures::stream::{self, BoxStream, StreamExt};
use proto::{
    HttpBody,
    auth::v1::{passport_service_server::*, *},
    baremetal::v1::{node_service_server::*, *},
    metering::v1::{usage_service_server::*, *},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tonic::{Request, Response, Status, service::Routes};

type Reply<T> = Result<Response<T>, Status>;

struct Backend;

/// Here each token is a tenant of its own, so that tests do not disturb each other.
static EPOCHS: LazyLock<watch::Sender<BTreeMap<String, i64>>> = LazyLock::new(Default::default);

pub fn begin_epoch(token: &str) {
    EPOCHS.send_modify(|epochs| *epochs.entry(token.into()).or_default() += 1);
}

pub fn router() -> axum::Router {
    Routes::new(PassportServiceServer::new(Backend))
        .add_service(NodeServiceServer::new(Backend))
        .add_service(UsageServiceServer::new(Backend))
        .into_axum_router()
}

/// A node whose labels are the call's metadata.
fn echo<T>(request: &Request<T>) -> Node {
    let headers = request.metadata().as_ref().iter();
    let labels: BTreeMap<_, _> =
        headers.map(|(name, value)| (name.to_string(), value.to_str().unwrap().into())).collect();
    Node { labels, state: NodeState::Active.into(), ..Node::default() }
}

#[tonic::async_trait]
impl PassportService for Backend {
    type WatchRevocationsStream = BoxStream<'static, Result<WatchRevocationsResponse, Status>>;

    async fn watch_revocations(
        &self,
        _: Request<WatchRevocationsRequest>,
    ) -> Reply<Self::WatchRevocationsStream> {
        let news = stream::unfold(EPOCHS.subscribe(), async |mut epochs| {
            let _ = timeout(Duration::from_millis(200), epochs.changed()).await;
            let revocations =
                Revocations { epochs: epochs.borrow_and_update().clone(), keys: Vec::new() };
            Some((Ok(WatchRevocationsResponse { revocations: Some(revocations) }), epochs))
        });
        Ok(Response::new(news.boxed()))
    }

    /// Each passport is different, and spells out what the request named.
    async fn exchange_token(
        &self,
        request: Request<ExchangeTokenRequest>,
    ) -> Reply<ExchangeTokenResponse> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let ExchangeTokenRequest { token, tenant_id, project_id, .. } = request.into_inner();
        if token.ends_with("slow") {
            sleep(Duration::from_millis(200)).await;
        }
        let epoch = EPOCHS.borrow().get(&token).copied().unwrap_or(0);
        if token == "expired" || (token.starts_with("dismissed") && epoch > 0) {
            return Err(Error::new(Code::Unauthenticated, "the token has expired").into());
        }
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        Ok(Response::new(ExchangeTokenResponse {
            passport: format!("{tenant_id}/{project_id}/{serial}"),
            reuse_seconds: if token == "changing" { 0 } else { 60 },
            epochs: [(token.clone(), epoch)].into(),
            standing: if token == "demoted" { epoch.to_string() } else { String::new() },
            principal: token,
            tenant_id: String::new(),
        }))
    }

    async fn open_browser_session(
        &self,
        _: Request<OpenBrowserSessionRequest>,
    ) -> Reply<OpenBrowserSessionResponse> {
        Err(Status::unimplemented("no test asks"))
    }

    async fn list_passport_keys(
        &self,
        _: Request<ListPassportKeysRequest>,
    ) -> Reply<ListPassportKeysResponse> {
        Ok(Response::new(ListPassportKeysResponse::default()))
    }
}

#[tonic::async_trait]
impl NodeService for Backend {
    async fn allocate(&self, request: Request<AllocateRequest>) -> Reply<AllocateResponse> {
        if let Some(requested) = request.get_ref().count {
            let breach = QuotaBreach { resource: "nodes".into(), limit: 2, used: 1, requested };
            return Err(Error::quota_exceeded(breach).into());
        }
        let nodes = vec![echo(&request)];
        let mut reply = Response::new(AllocateResponse { nodes, ..Default::default() });
        if request.metadata().contains_key("idempotency-key") {
            reply.metadata_mut().insert("idempotent-replayed", "true".parse().unwrap());
        }
        Ok(reply)
    }

    async fn get_node(&self, request: Request<GetNodeRequest>) -> Reply<Node> {
        // Knows of a revocation before the edge does: only a passport newer than this one will do.
        if let Some(stale) = request.get_ref().node_id.strip_prefix("after-") {
            let passport = request.metadata().get("x-passport").unwrap().to_str().unwrap();
            if passport.trim_start_matches('/').parse::<u64>().unwrap() <= stale.parse().unwrap() {
                return Err(mesh::revocations::stale().into());
            }
        }
        Ok(Response::new(Node { node_id: request.get_ref().node_id.clone(), ..echo(&request) }))
    }

    /// Larger than gRPC's default limit.
    async fn list_nodes(&self, _: Request<ListNodesRequest>) -> Reply<ListNodesResponse> {
        let items = vec![Node { reason: "x".repeat(5 << 20), ..Node::default() }];
        Ok(Response::new(ListNodesResponse { items, ..Default::default() }))
    }

    async fn release_node(&self, request: Request<ReleaseNodeRequest>) -> Reply<Node> {
        Ok(Response::new(echo(&request)))
    }

    async fn release_all_nodes(
        &self,
        _: Request<ReleaseAllNodesRequest>,
    ) -> Reply<ReleaseAllNodesResponse> {
        Err(Status::permission_denied("not for the edge"))
    }
}

#[tonic::async_trait]
impl UsageService for Backend {
    type ExportCsvStream = BoxStream<'static, Result<HttpBody, Status>>;
    type ExportJsonStream = Self::ExportCsvStream;
    type ExportFocusStream = Self::ExportCsvStream;

    async fn export_json(&self, _: Request<ExportJsonRequest>) -> Reply<Self::ExportJsonStream> {
        Err(Status::unimplemented("no test asks"))
    }

    async fn export_focus(&self, _: Request<ExportFocusRequest>) -> Reply<Self::ExportFocusStream> {
        Err(Status::unimplemented("no test asks"))
    }

    async fn list_unattributed(
        &self,
        _: Request<ListUnattributedRequest>,
    ) -> Reply<ListUnattributedResponse> {
        Err(Status::unimplemented("no test asks"))
    }

    async fn get_spend(&self, _: Request<GetSpendRequest>) -> Reply<Spend> {
        Err(Status::unimplemented("no test asks"))
    }

    async fn get_usage(&self, _: Request<GetUsageRequest>) -> Reply<Usage> {
        Err(Error::internal("the password is hunter2").into())
    }

    async fn export_csv(&self, request: Request<ExportCsvRequest>) -> Reply<Self::ExportCsvStream> {
        let chunk = |kind: &str, data: &str| {
            Ok(HttpBody { content_type: kind.into(), data: data.as_bytes().into() })
        };
        if request.get_ref().period == "endless" {
            let rows = stream::repeat(()).then(move |()| async move {
                sleep(Duration::from_millis(10)).await;
                chunk("text/csv", "row\n")
            });
            return Ok(Response::new(rows.boxed()));
        }
        let last = match request.get_ref().period.as_str() {
            "broken" => Err(Error::unavailable("the database went away").into()),
            period => chunk("", period),
        };
        Ok(Response::new(stream::iter([chunk("text/csv", "period\n"), last]).boxed()))
    }
}
