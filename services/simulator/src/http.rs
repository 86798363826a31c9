//! What the HTTP devices have in common.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tower::ServiceExt;

use crate::tls::Tls;
use crate::world::Site;

pub type Routes = Router<Arc<Site>>;
pub type SiteState = State<Arc<Site>>;

/// Marks a response that must never arrive: its connection is closed instead.
#[derive(Clone, Copy)]
pub struct LoseReply;

/// A status and its explanation, sent as text.
#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn unauthorized(message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }

    /// The answer of a device under the `reject` fault.
    pub fn rejected() -> Self {
        Self::bad_request("The request was refused by the administrator's policy.")
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, self.message).into_response()
    }
}

/// Reads a JSON body. Unlike axum's extractor, it refuses with 400, as the devices do.
pub fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(body)
        .map_err(|error| Refusal::bad_request(format!("Invalid JSON body: {error}")))
}

/// The settings, with those fields replaced that the JSON body has.
pub fn patched<T: Serialize + DeserializeOwned>(settings: &T, body: &[u8]) -> Result<T, Refusal> {
    let mut merged = json!(settings);
    for (field, value) in parse_json::<Map<String, Value>>(body)? {
        merged[field] = value;
    }
    parse_json(merged.to_string().as_bytes())
}

/// What follows `scheme` in the Authorization header.
pub fn authorization<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix(scheme)?.strip_prefix(' ')
}

/// The next connection. Running out of file descriptors only delays it.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await.and_then(|(tcp, _)| tcp.set_nodelay(true).map(|()| tcp)) {
            Ok(tcp) => return tcp,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }
}

/// Serves `routes` until the simulator stops.
pub fn spawn(site: &Arc<Site>, listener: TcpListener, mut tls: Option<Tls>, routes: Routes) {
    let router = routes.with_state(site.clone());
    let owner = site.clone();
    site.spawn(async move {
        loop {
            let tcp = accept(&listener).await;
            let (router, tls) = (router.clone(), tls.as_mut().map(Tls::acceptor));
            owner.spawn(async move {
                match tls {
                    None => converse(tcp, router).await,
                    Some(tls) => match tls.accept(tcp).await {
                        Ok(stream) => converse(stream, router).await,
                        Err(error) => tracing::debug!(%error, "a TLS handshake failed"),
                    },
                }
            });
        }
    });
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) {
    let service = hyper::service::service_fn(|request: Request<Incoming>| {
        let router = router.clone();
        async move {
            let Ok(mut response) = router.oneshot(request).await;
            response.headers_mut().insert(crate::NAME, HeaderValue::from_static("true"));
            match response.extensions().get::<LoseReply>() {
                Some(_) => Err(io::Error::other("the reply was lost on purpose")),
                None => Ok(response),
            }
        }
    });
    if let Err(error) = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await
    {
        tracing::debug!(%error, "a connection broke off");
    }
}
