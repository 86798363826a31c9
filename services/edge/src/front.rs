//! What every request passes through: its context, admission, routing, and the record of its end.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use axum::{
    Json, Router,
    extract::Request,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use domain::{Code, Error, SiteId, TenantId, quoted};
use http::{StatusCode, header::CONTENT_TYPE};
use mesh::{
    Peer,
    audit::Trail,
    context::Origin,
    rest::{self, with_common_headers},
};
use proto::auth::v1::{AuditEntry, AuditKind};
use serde_json::json;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};

use crate::{
    Lookup, Route, Routes, Target, VERSION,
    gateway::{Exchange, Gateway},
    listener::Admission,
    openapi,
    passports::Named,
    problem::Problem,
    upload,
};

const DEADLINE: Duration = Duration::from_secs(30);
/// Past this many calls at once, the edge sheds load instead of queueing it.
const MAX_CALLS: usize = 2048;
/// What metrics call every request without a route, so that callers cannot invent labels.
const UNMATCHED: &str = "unmatched";
const MAX_LOGGED_SEGMENTS: usize = 12;

pub(crate) struct Front {
    routes: Routes,
    gateway: Gateway,
    trail: Trail,
    /// Few ask for these, so the first who does has them written.
    openapi: OnceLock<Bytes>,
    asyncapi: OnceLock<Bytes>,
    calls: Semaphore,
}

impl Front {
    pub(crate) fn new(routes: Routes, gateway: Gateway, trail: Trail) -> Self {
        let (openapi, asyncapi) = Default::default();
        Self { routes, gateway, trail, openapi, asyncapi, calls: Semaphore::new(MAX_CALLS) }
    }

    pub(crate) fn router(self: Arc<Self>, admission: Admission) -> Router {
        Router::new()
            .fallback(move |request: Request| async move { self.handle(admission, request).await })
    }

    async fn handle(&self, admission: Admission, request: Request) -> Response {
        let started = Instant::now();
        let (head, body) = request.into_parts();
        let origin = Origin::of_request(&head.headers);
        let correlation_id = origin.correlation_id.clone();

        let lookup = self.routes.find(&head.method, head.uri.path());
        let (method, route) = match &lookup {
            Lookup::Found(route, _) => (route.method.as_str(), route.template.as_str()),
            Lookup::WrongMethod(_) | Lookup::Unknown => ("*", UNMATCHED),
        };
        let deadline = started + DEADLINE;
        let served = async {
            let mut exchange = Exchange { head: &head, body, principal: None, forwarded: false };
            let answer = timeout_at(deadline, self.answer(admission, &lookup, &mut exchange))
                .await
                .unwrap_or_else(|_| Err(Error::unavailable("no answer came in time").into()));
            let (response, error) = match answer {
                Ok(response) => (response, None),
                Err(problem) => (problem.response(&correlation_id), Some(problem.error)),
            };

            if let Some(error) = error.as_ref().filter(|_| !exchange.forwarded) {
                self.record_refusal(&exchange, &lookup, error);
            }
            let (status, seconds) = (response.status(), started.elapsed().as_secs_f64());
            log(&exchange, route, status, seconds, error.as_ref());
            let labels = [("method", method), ("route", route), ("status", status.as_str())];
            let labels = labels.map(|(name, value)| (name, value.to_owned()));
            metrics::histogram!("gpuaas_http_seconds", &labels).record(seconds);

            upload::discard(exchange.body);
            with_common_headers(response, &correlation_id)
        };
        origin.run(&format!("{method} {route}"), Some(deadline), served).await
    }

    /// Of a caller without the right certificate, or without any token.
    fn record_refusal(&self, exchange: &Exchange<'_>, lookup: &Lookup<'_>, error: &Error) {
        if error.code != Code::Unauthenticated {
            return;
        }
        let action = match lookup {
            Lookup::Found(Route { target: Target::Call(call), .. }, _) => {
                call.rpc.descriptor.name()
            }
            _ => "Connect",
        };
        let Some(peer) = exchange.head.extensions.get() else { return };
        self.trail.note(&AuditEntry {
            result: error.code.to_string(),
            reason: error.detail.clone(),
            ..self.trail.entry_of(peer, AuditKind::Denial, action)
        });
    }

    async fn answer(
        &self,
        admission: Admission,
        lookup: &Lookup<'_>,
        exchange: &mut Exchange<'_>,
    ) -> Result<Response, Problem> {
        admission.check(exchange.head.extensions.get())?;
        let (route, parameters) = match lookup {
            Lookup::Found(route, parameters) => (route, parameters),
            Lookup::WrongMethod(allowed) => return Err(Problem::wrong_method(allowed)),
            Lookup::Unknown => {
                let path = quoted(exchange.head.uri.path());
                let detail = format!("there is no route {path}; /openapi.json lists them");
                return Err(Error::new(Code::NotFound, detail).into());
            }
        };
        match &route.target {
            Target::Health => Ok(Json(json!({"status": "ok"})).into_response()),
            Target::Version => Ok(Json(json!({"version": VERSION})).into_response()),
            Target::OpenApi => Ok(document(&self.openapi, || openapi::describe(&self.routes))),
            Target::AsyncApi => {
                self.gateway
                    .admit(
                        rest::bearer_token(&exchange.head.headers)?.to_owned(),
                        Named::default(),
                        exchange,
                    )
                    .await?;
                Ok(document(&self.asyncapi, openapi::asyncapi))
            }
            Target::Call(call) => {
                let _permit = (self.calls.try_acquire())
                    .map_err(|_| Error::unavailable("the API is overloaded; try again"))?;
                self.gateway.forward(call, parameters, exchange).await
            }
        }
    }
}

/// The query and a refusal's detail stay out: both may repeat whatever the caller wrote.
fn log(
    exchange: &Exchange<'_>,
    route: &str,
    status: StatusCode,
    seconds: f64,
    error: Option<&Error>,
) {
    let head = exchange.head;
    tracing::info!(
        method = %head.method,
        route,
        path = loggable(head.uri.path()),
        status = status.as_u16(),
        seconds,
        peer = head.extensions.get::<Peer>().map(|peer| tracing::field::display(peer.address)),
        principal = exchange.principal.as_deref(),
        code = error.map(|error| tracing::field::display(error.code)),
        error = error.filter(|_| status.is_server_error()).map(|error| domain::chain(error)),
        "served a request",
    );
}

/// A caller may paste a secret where its id belongs. Only a site's OTP would pass for one.
fn loggable(path: &str) -> String {
    let is_id = |at: usize, segment: &str| match at {
        3 if path.starts_with("/api/sites/") => segment.parse::<SiteId>().is_ok(),
        _ => segment.is_empty() || segment.parse::<TenantId>().is_ok(),
    };
    let segments = path.split('/').take(MAX_LOGGED_SEGMENTS).enumerate();
    segments.map(|(at, it)| if is_id(at, it) { it } else { "*" }).collect::<Vec<_>>().join("/")
}

fn document(kept: &OnceLock<Bytes>, write: impl FnOnce() -> serde_json::Value) -> Response {
    let text = kept.get_or_init(|| write().to_string().into());
    ([(CONTENT_TYPE, "application/json")], text.clone()).into_response()
}
