//! The style sheet, the script and the icon, which are built into the binary.

use std::sync::LazyLock;

use aws_lc_rs::digest::{Context, SHA256};
use axum::{
    Router,
    extract::Path,
    http::{
        StatusCode,
        header::{CACHE_CONTROL, CONTENT_TYPE},
    },
    response::IntoResponse,
    routing::get,
};

use crate::Shared;

const STYLE: &str = concat!(
    include_str!("../assets/base.css"),
    include_str!("../assets/parts.css"),
    include_str!("../assets/graphics.css"),
);

/// By name, type and content.
const ASSETS: [(&str, &str, &str); 3] = [
    ("console.css", "text/css; charset=utf-8", STYLE),
    ("console.js", "text/javascript; charset=utf-8", include_str!("../assets/console.js")),
    ("icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

/// Part of each URL, so that a browser may keep what it has for good.
static EDITION: LazyLock<String> = LazyLock::new(|| {
    let mut all = Context::new(&SHA256);
    ASSETS.iter().for_each(|(.., content)| all.update(content.as_bytes()));
    hex::encode(all.finish()).chars().take(12).collect()
});

pub fn url(name: &str) -> String {
    format!("/assets/{}/{name}", *EDITION)
}

pub fn routes() -> Router<Shared> {
    Router::new().route("/assets/{edition}/{name}", get(serve))
}

async fn serve(
    Path((edition, name)): Path<(String, String)>,
) -> Result<impl IntoResponse, StatusCode> {
    let (_, kind, content) =
        ASSETS.into_iter().find(|it| it.0 == name).ok_or(StatusCode::NOT_FOUND)?;
    // During an upgrade, a replica can be asked for another's edition.
    let keep = if edition == *EDITION { "public, max-age=31536000, immutable" } else { "no-store" };
    Ok(([(CONTENT_TYPE, kind), (CACHE_CONTROL, keep)], content))
}
