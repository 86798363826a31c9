//! The GPU charts alone, for a frame in the portal.
//!
//! Browsers keep our cookies out of another site's frames, so the portal posts its user's token.
//! In a URL it would reach logs and histories.

use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::{StatusCode, header::CONTENT_SECURITY_POLICY},
    response::{Html, IntoResponse},
    routing::post,
};

use crate::{Shared, fields::Fields, pages::gpus, ui::layout};

pub fn routes() -> Router<Shared> {
    Router::new().route("/embed/gpus", post(charts))
}

async fn charts(State(console): State<Shared>, body: Bytes) -> impl IntoResponse {
    let form = Fields::parse(&body);
    let api = console.api.as_bearer_of(form.get("token"));
    let (status, body) = match gpus::read(&api, form.text("tenant_id"), &form).await {
        Ok(metrics) => (StatusCode::OK, gpus::charts(&metrics)),
        Err(trouble) => (trouble.status(), trouble.view()),
    };
    let policy = format!(
        "default-src 'none'; style-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors {}",
        console.embedders
    );
    (status, [(CONTENT_SECURITY_POLICY, policy)], Html(layout::framed(form.get("theme"), &body)))
}
