//! The HTTPS listener that sites and their administrators reach.

mod admin;
mod envelope;
mod input;
mod issuing;
mod site;
mod tls;

use std::sync::Arc;

use anyhow::Context;
use axum::{
    Json, Router,
    extract::State,
    middleware::from_fn_with_state,
    response::{IntoResponse, Response},
    routing::{any, get, post},
};
use domain::{Code, Error, Service};
use http::{HeaderValue, Method, header};
use mesh::{Channel, Grpc, LocalChannel, Mesh, headers};
use metrics_exporter_prometheus::PrometheusHandle;
use proto::{
    auth::v1::passport_service_client::PassportServiceClient,
    site::v1::{site_service_client::SiteServiceClient, site_service_server::SiteServiceServer},
};
use serde_json::json;
use tokio::sync::Semaphore;
use tower_http::cors::{AllowOrigin, CorsLayer};

use self::envelope::Refusal;
use crate::{api::SiteApi, sites::Sites};

/// Past this many requests at once, the listener sheds load instead of queueing it.
const MAX_REQUESTS: usize = 1024;

struct Front {
    sites: Arc<Sites>,
    auth: PassportServiceClient<Channel>,
    /// The admin routes are RPCs, so that they are authorized and audited like every other.
    handlers: SiteServiceClient<LocalChannel>,
    metrics: PrometheusHandle,
    requests: Semaphore,
}

type Shared = State<Arc<Front>>;
type Answer = Result<Response, Refusal>;

pub(crate) async fn listen(mesh: &mut Mesh, sites: Arc<Sites>) -> anyhow::Result<()> {
    let handlers = Grpc::default().with(SiteServiceServer::new(SiteApi(Arc::clone(&sites))));
    let cors = cors(&sites.settings.cors_origins).context("bad setting `sites.cors_origins`")?;
    let (address, tls) = (sites.settings.listen, tls::acceptor(mesh, &sites).await?);
    let front = Arc::new(Front {
        sites,
        auth: PassportServiceClient::new(mesh.channel(Service::OrbiterAuth)?),
        handlers: SiteServiceClient::new(mesh.local_channel(handlers)?),
        metrics: mesh.metrics().clone(),
        requests: Semaphore::new(MAX_REQUESTS),
    });
    let router =
        routes().layer(cors).layer(from_fn_with_state(Arc::clone(&front), envelope::around));
    mesh.listen_https("sites.listen", address, tls, router.with_state(front)).await
}

fn routes() -> Router<Arc<Front>> {
    let version = option_env!("GPUAAS_VERSION").unwrap_or(env!("CARGO_PKG_VERSION"));
    let no_uuid =
        || any(async || Refusal::from(Error::invalid("siteuuid", "is missing from the path")));
    let mut router = Router::new()
        .route("/v1/site", post(admin::create).get(admin::list))
        .route("/v1/site/", no_uuid())
        .route("/v1/site/{uuid}", get(admin::get).delete(admin::delete))
        .route("/v1/sitecreds", post(site::redeem))
        .route("/v1/pki/ca/pem", get(issuing::issuer_roots))
        .route("/v1/pki/cloud-cert", post(issuing::cloud_certificate))
        .route("/v1/pki/bundle", get(issuing::internal_roots))
        .route("/v1/pki/renew", post(issuing::renew))
        .route("/health", get(Json(json!({"status": "healthy"}))))
        .route("/healthz", get("ok\n"))
        .route("/version", get(Json(json!({"version": version}))))
        .route("/metrics", get(metrics));
    for (verb, handler) in [
        ("roll", post(admin::roll)),
        ("register", post(site::register)),
        ("renew", post(site::renew)),
        ("heartbeat", post(site::heartbeat)),
    ] {
        router = router
            .route(&format!("/v1/site/{verb}/{{uuid}}"), handler)
            .route(&format!("/v1/site/{verb}/"), no_uuid())
            .route(&format!("/v1/site/{verb}"), no_uuid());
    }
    router
        .method_not_allowed_fallback(async || Refusal::wrong_method())
        .fallback(async || Refusal::from(Error::new(Code::NotFound, "there is no such route")))
}

/// Anyone can reach this port, so it shows only its own traffic and the dates of certificates.
async fn metrics(State(front): Shared) -> Response {
    let is_public = |line: &&str| {
        line.contains("cloud_site_manager_") || line.contains("_expiry_timestamp_seconds")
    };
    let text: String = front.metrics.render().split_inclusive('\n').filter(is_public).collect();
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text).into_response()
}

fn cors(origins: &[String]) -> anyhow::Result<CorsLayer> {
    let origin = |text: &String| -> anyhow::Result<HeaderValue> {
        let origin =
            url::Url::parse(text).ok().map(|url| url.origin()).filter(url::Origin::is_tuple);
        let origin = origin.with_context(|| format!("{text:?} is not like https://example.com"))?;
        Ok(origin.ascii_serialization().parse()?)
    };
    let origins = if origins.iter().any(|origin| origin == "*") {
        AllowOrigin::any()
    } else {
        AllowOrigin::list(origins.iter().map(origin).collect::<Result<Vec<_>, _>>()?)
    };
    let name = header::HeaderName::from_static;
    Ok(CorsLayer::new()
        .allow_origin(origins)
        .allow_methods([Method::GET, Method::POST, Method::DELETE])
        .allow_headers([
            header::AUTHORIZATION,
            header::CONTENT_TYPE,
            name(headers::CORRELATION_ID),
            name(headers::IDEMPOTENCY_KEY),
        ])
        .expose_headers([
            header::RETRY_AFTER,
            name(headers::CORRELATION_ID),
            name(headers::IDEMPOTENT_REPLAYED),
        ]))
}
