//! What every request passes through: its context, admission, and the record of its end.

use std::time::Duration;

use axum::{
    Extension,
    body::HttpBody,
    extract::{MatchedPath, Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use domain::{Code, CorrelationId, Error, Identity, SiteId};
use http::{HeaderValue, Method, StatusCode, header};
use mesh::{Peer, context::Origin, rest};
use proto::auth::v1::{AuditEntry, AuditKind};
use tokio::time::{Instant, timeout_at};

use super::{Front, Shared};

const DEADLINE: Duration = Duration::from_secs(30);
const KNOWN_METHODS: [Method; 5] =
    [Method::GET, Method::POST, Method::DELETE, Method::HEAD, Method::OPTIONS];

/// An error on its way out. [`around`] writes its document.
#[derive(Clone)]
pub(super) struct Refusal {
    error: Error,
    status: StatusCode,
    /// What the audit log calls the attempt, unless another service has recorded it.
    attempt: Option<(&'static str, Option<SiteId>)>,
}

impl Refusal {
    pub(super) fn wrong_method() -> Self {
        let refusal = Error::invalid("method", "is not allowed on this path").into();
        Self { status: StatusCode::METHOD_NOT_ALLOWED, ..refusal }
    }

    /// Has the audit log record a refusal of who the caller is.
    pub(super) fn of(action: &'static str, site_id: Option<&SiteId>) -> impl FnOnce(Error) -> Self {
        move |error| Self { attempt: Some((action, site_id.cloned())), ..error.into() }
    }

    fn write(&self, response: &mut Response, correlation_id: &CorrelationId) {
        *response.body_mut() =
            rest::problem(&self.error, self.status, correlation_id).to_string().into();
        let headers = response.headers_mut();
        headers.remove(header::CONTENT_LENGTH);
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(rest::PROBLEM));
        if matches!(self.error.code, Code::RateLimited | Code::Unavailable) {
            let seconds = self.error.retry_after.map_or(0, |pause| pause.as_secs()) + 1;
            headers.insert(header::RETRY_AFTER, seconds.into());
        }
        if self.status == StatusCode::UNAUTHORIZED {
            headers.insert(
                header::WWW_AUTHENTICATE,
                HeaderValue::from_static("Bearer realm=\"gpuaas\""),
            );
        }
    }

    fn record(&self, front: &Front, peer: &Peer) {
        let Error { code, detail, .. } = &self.error;
        if self.status.is_server_error() {
            tracing::warn!(error = domain::chain(&self.error), "a request failed");
        } else if let Some((action, site_id)) =
            self.attempt.as_ref().filter(|_| *code != Code::InvalidArgument)
        {
            let trail = &front.sites.trail;
            trail.note(&AuditEntry {
                target: site_id.iter().map(|id| ("site_id".to_owned(), id.to_string())).collect(),
                result: code.to_string(),
                reason: detail.clone(),
                ..trail.entry_of(peer, AuditKind::Denial, action)
            });
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = StatusCode::from_u16(error.code.http_status());
        Self { error, status: status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), attempt: None }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, Extension(self), ()).into_response()
    }
}

pub(super) async fn around(
    State(front): Shared,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let started = Instant::now();
    let origin = Origin::of_request(request.headers());
    // A caller must not be able to invent metric labels.
    let method = KNOWN_METHODS
        .iter()
        .find(|&known| known == request.method())
        .map_or("*", Method::as_str)
        .to_owned();
    let path = request.extensions().get().map_or("unmatched", MatchedPath::as_str).to_owned();
    let (size, correlation_id) =
        (request.body().size_hint().lower(), origin.correlation_id.clone());

    let served = async {
        let answer = timeout_at(started + DEADLINE, admit(&front, &peer, request, next)).await;
        let late = |_| Refusal::from(Error::unavailable("no answer came in time"));
        let mut response = answer.map_err(late).into_response();
        if let Some(refusal) = response.extensions_mut().remove::<Refusal>() {
            refusal.record(&front, &peer);
            refusal.write(&mut response, &correlation_id);
        }

        let (status, seconds) = (response.status().as_u16(), started.elapsed().as_secs_f64());
        tracing::info!(method, route = path, status, seconds, peer = %peer.address, "served a request");
        let labels =
            [("method", method.clone()), ("path", path.clone()), ("status", status.to_string())];
        metrics::counter!("cloud_site_manager_requests_total", &labels).increment(1);
        metrics::histogram!("cloud_site_manager_request_duration_seconds", &labels).record(seconds);
        metrics::histogram!("cloud_site_manager_request_size_bytes", &labels).record(size as f64);
        metrics::histogram!("cloud_site_manager_response_size_bytes", &labels)
            .record(response.body().size_hint().lower() as f64);
        with_browser_headers(rest::with_common_headers(response, &correlation_id))
    };
    origin.run(&format!("{method} {path}"), Some(started + DEADLINE), served).await
}

async fn admit(
    front: &Front,
    peer: &Peer,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let shown = peer.certificate.as_ref().and_then(|leaf| leaf.identity.as_ref());
    if let Some(unwelcome @ (Identity::Node(_) | Identity::Cluster(_) | Identity::Service(_))) =
        shown
    {
        return Err(Refusal::of("Connect", None)(Error::forbidden(format!(
            "{unwelcome} may not use this listener"
        ))));
    }
    let overloaded = |_| Error::unavailable("the service is overloaded; try again");
    let _permit = front.requests.try_acquire().map_err(overloaded)?;
    Ok(next.run(request).await)
}

fn with_browser_headers(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'"),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::REFERRER_POLICY, "no-referrer"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
