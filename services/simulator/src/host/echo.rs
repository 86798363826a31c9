//! What every simulated container serves, in memory: each request described back, as JSON.
//!
//! After an upgrade it returns the bytes that it gets. The request's `x-set-cookie` headers come back
//! as `set-cookie`.

use std::convert::Infallible;

use axum::body::{Body, to_bytes};
use axum::http::{Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::io::DuplexStream;

pub fn connect(container: String) -> DuplexStream {
    let (near, far) = tokio::io::duplex(64 << 10);
    let service = service_fn(move |request| answer(container.clone(), request));
    tokio::spawn(
        http1::Builder::new().serve_connection(TokioIo::new(far), service).with_upgrades(),
    );
    near
}

async fn answer(container: String, mut request: Request<Incoming>) -> Result<Response, Infallible> {
    if let Some(protocol) = request.headers().get(header::UPGRADE).cloned() {
        let upgrade = hyper::upgrade::on(&mut request);
        tokio::spawn(async {
            let (mut reader, mut writer) = tokio::io::split(TokioIo::new(upgrade.await.ok()?));
            tokio::io::copy(&mut reader, &mut writer).await.ok()
        });
        let headers = ([(header::CONNECTION, "upgrade")], [(header::UPGRADE, protocol)]);
        return Ok((StatusCode::SWITCHING_PROTOCOLS, headers.0, headers.1).into_response());
    }
    let (head, body) = request.into_parts();
    let all = |name| {
        Vec::from_iter(head.headers.get_all(name).iter().filter_map(|it| it.to_str().ok()))
            .join(", ")
    };
    let headers: Value = head.headers.keys().map(|name| (name.as_str(), all(name))).collect();
    let body = to_bytes(Body::new(body), 16 << 20).await.unwrap_or_default();
    let described = json!({
        "container": container,
        "method": head.method.as_str(),
        "path": head.uri.to_string(),
        "headers": headers,
        "body": String::from_utf8_lossy(&body),
    });
    let mut response = axum::Json(described).into_response();
    for cookie in head.headers.get_all("x-set-cookie") {
        response.headers_mut().append(header::SET_COOKIE, cookie.clone());
    }
    Ok(response)
}
