use axum::{
    body::{Body, to_bytes},
    http::Request,
};
use serde_json::{Value, json};
use tower::ServiceExt;

#[tokio::test]
async fn every_answer_insists_on_https() {
    for (path, status, expected) in [
        ("/health", 200, Some(json!({"status": "healthy"}))),
        ("/version", 200, Some(json!({"version": env!("CARGO_PKG_VERSION")}))),
        ("/elsewhere", 404, None),
    ] {
        let request = Request::get(path).body(Body::empty()).unwrap();
        let response = site_manager::api::sites::router().oneshot(request).await.unwrap();
        assert_eq!(response.status(), status);
        let hsts = &response.headers()["strict-transport-security"];
        assert_eq!(hsts, "max-age=31536000; includeSubDomains");
        let body = to_bytes(response.into_body(), 1024).await.unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&body).ok(), expected);
    }
}
