//! The app ingress: a reverse proxy whose routes and rules are all compass-orchestrator's.
//!
//! It asks about every request, and again while one stays open. Each request gets a tunnel of its
//! own, so that nothing which one caller sends can reach another's connection.

mod browser;
mod headers;
mod tunnel;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::Request,
    response::{IntoResponse, Redirect, Response},
};
use domain::{Code, Error, Result, Service};
use http::{StatusCode, header::HOST, request::Parts};
use mesh::{
    Mesh, Peer, context::Origin, headers::PASSPORT, replicas::Replicas, rest::with_common_headers,
    revocations::is_stale_refusal,
};
use proto::{
    apps::v1::{AppRoute, GetRouteRequest, ingress_service_client::IngressServiceClient},
    auth::v1::ExchangeTokenResponse,
};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::{
    Ingress, Limiter,
    gateway::RENEWALS,
    passports::{Application, Named, Passports},
    problem::Problem,
    socket::handshake,
};

const MAX_OPEN: usize = 4096;
const RECHECK: Duration = Duration::from_secs(2);
/// How long a request stays open while we cannot tell whether it may.
const BLIND_TIME: Duration = Duration::from_secs(30);

pub(crate) struct Proxy {
    passports: Arc<Passports>,
    limiter: Arc<Limiter>,
    orchestrator: Replicas,
    login_url: Option<Url>,
    places: Arc<Semaphore>,
    shutdown: CancellationToken,
}

/// `/apps/INSTANCE/ENDPOINT`, and what follows it.
struct Address<'a> {
    route: GetRouteRequest,
    rest: &'a str,
}

impl Proxy {
    pub(crate) fn new(
        mesh: &Mesh,
        config: &Ingress,
        passports: Arc<Passports>,
        limiter: Arc<Limiter>,
    ) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            passports,
            limiter,
            orchestrator: mesh.replicas(Service::CompassOrchestrator)?,
            login_url: config.login_url.clone(),
            places: Semaphore::new(MAX_OPEN).into(),
            shutdown: mesh.shutdown(),
        }))
    }

    pub(crate) fn router(self: Arc<Self>) -> Router {
        Router::new().fallback(move |request: Request| self.handle(request))
    }

    /// The path is the tenant's own, and stays out of the log.
    async fn handle(self: Arc<Self>, request: Request) -> Response {
        let origin = Origin::of_request(request.headers());
        let correlation_id = origin.correlation_id.clone();
        let served = async {
            let answer = match request.uri().path() {
                browser::LOGIN => self.log_in(request).await,
                browser::LOGOUT => browser::log_out(request),
                _ => self.serve(request).await,
            };
            let refusal = answer.as_ref().err().map(|it| tracing::field::display(it.error.code));
            let response = answer.unwrap_or_else(|it| {
                with_common_headers(it.response(&correlation_id), &correlation_id)
            });
            tracing::debug!(
                status = response.status().as_u16(),
                code = refusal,
                "served an app's request"
            );
            metrics::counter!("gpuaas_ingress_requests_total", "status" => response.status().as_str().to_owned()).increment(1);
            response
        };
        origin.run("ingress", None, served).await
    }

    async fn serve(self: &Arc<Self>, request: Request) -> Result<Response, Problem> {
        let (mut head, body) = request.into_parts();
        let target = head.uri.path_and_query().map_or("/", |it| it.as_str()).to_owned();
        let Address { route: asked, rest } = Address::read(&target)?;
        if !rest.starts_with('/') {
            let base = &target[..target.len() - rest.len()];
            return Ok(Redirect::permanent(&format!("{base}/{rest}")).into_response());
        }
        let admitted = async {
            // An app may use the header for a scheme of its own, so the cookie comes first.
            if let Some(token) = browser::token(&head)? {
                match self.admit(token, &head, &asked).await {
                    Err(error) if error.code == Code::Unauthenticated => {}
                    admitted => return admitted,
                }
            }
            self.admit(handshake::bearer_token(&head.headers)?, &head, &asked).await
        };
        let (application, (route, caller)) = match admitted.await {
            Err(error) if error.code == Code::Unauthenticated && browser::is_navigation(&head) => {
                return Ok(self.ask_to_log_in(&head, &target));
            }
            admitted => admitted?,
        };
        check_host(&head, &route)?;
        self.limiter.admit(
            &caller.principal,
            Some(caller.tenant_id.as_str()).filter(|id| !id.is_empty()),
        )?;
        let place = Arc::clone(&self.places).try_acquire_owned();
        let place = place
            .map_err(|_| Error::unavailable("too many requests to apps are open; try again"))?;

        headers::for_app(&mut head, &route, &caller.principal)?;
        head.uri =
            (if route.platform_path { &target } else { rest }).parse().map_err(Error::internal)?;
        let (proxy, generation) = (Arc::clone(self), route.generation);
        let end = async move {
            let _place = place;
            proxy
                .shutdown
                .run_until_cancelled(proxy.end_of_access(&application, &asked, generation))
                .await;
        };
        let channel = self.orchestrator.private_channel().map_err(Error::internal)?;
        let mut response =
            tunnel::send(channel, route.ticket, Request::from_parts(head, body), end).await?;
        let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        headers::for_caller(response.headers_mut(), is_upgrade);
        Ok(response)
    }

    async fn admit(
        &self,
        token: String,
        head: &Parts,
        asked: &GetRouteRequest,
    ) -> Result<(Application, (AppRoute, Arc<ExchangeTokenResponse>))> {
        let application = application(token, head);
        self.route(&application, asked).await.map(|found| (application, found))
    }

    async fn route(
        &self,
        application: &Application,
        asked: &GetRouteRequest,
    ) -> Result<(AppRoute, Arc<ExchangeTokenResponse>)> {
        let (mut caller, mut renewals) =
            (self.passports.get(application).await?, RENEWALS.into_iter());
        loop {
            let mut request = tonic::Request::new(asked.clone());
            request
                .metadata_mut()
                .insert(PASSPORT, caller.passport.parse().map_err(Error::internal)?);
            let found =
                IngressServiceClient::new(self.orchestrator.channel()).get_route(request).await;
            match found.map_err(Error::from) {
                Err(error) if is_stale_refusal(&error) => {
                    let busy =
                        || Error::unavailable("the tenant's access keeps changing; try again");
                    sleep(renewals.next().ok_or_else(busy)?).await;
                    caller = self.passports.renew(application).await?;
                }
                found => return Ok((found?.into_inner(), caller)),
            }
        }
    }

    /// Returns once the caller may no longer use the route, or it leads to other containers.
    async fn end_of_access(
        &self,
        application: &Application,
        asked: &GetRouteRequest,
        generation: u64,
    ) {
        let mut confirmed = Instant::now();
        loop {
            sleep(RECHECK).await;
            match self.route(application, asked).await {
                Ok((route, _)) if route.generation == generation => confirmed = Instant::now(),
                Err(error) if error.is_transient() && confirmed.elapsed() < BLIND_TIME => {}
                _ => return,
            }
        }
    }
}

impl<'a> Address<'a> {
    fn read(target: &'a str) -> Result<Self> {
        let unknown =
            || Error::new(Code::NotFound, "an app's address begins with /apps/INSTANCE/ENDPOINT/");
        let (instance_id, rest) =
            target.strip_prefix("/apps/").and_then(|it| it.split_once('/')).ok_or_else(unknown)?;
        let (name, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        Ok(Self {
            route: GetRouteRequest { instance_id: instance_id.into(), name: name.into() },
            rest,
        })
    }
}

fn application(token: String, head: &Parts) -> Application {
    Application { token, named: Named::default(), source_address: source_address(head) }
}

fn source_address(head: &Parts) -> String {
    head.extensions.get::<Peer>().map(Peer::source_address).unwrap_or_default()
}

/// With its port, unless that is the usual one.
fn host(head: &Parts) -> &str {
    let named = head
        .uri
        .authority()
        .map(|it| it.as_str())
        .or_else(|| mesh::headers::get(&head.headers, HOST.as_str()));
    named.map_or("", |it| it.strip_suffix(":443").unwrap_or(it))
}

/// Under another instance's name, or the API's, an app's scripts would share that origin.
fn check_host(head: &Parts, route: &AppRoute) -> Result<()> {
    let own = Url::parse(&route.url).map_err(Error::internal)?;
    let asked = Url::parse(&format!("https://{}", host(head)));
    if asked.is_ok_and(|it| it.origin() == own.origin()) {
        return Ok(());
    }
    Err(Error::new(Code::NotFound, format!("this endpoint is served only at {own}")))
}
