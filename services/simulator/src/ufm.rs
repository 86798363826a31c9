//! NVIDIA UFM: the REST API for InfiniBand partitions, and the ports' counters.

mod read;
mod settings;
mod subnet;
mod telemetry;
mod write;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{delete, get, post, put};
use base64::prelude::{BASE64_STANDARD, Engine};

pub use self::read::dump;
pub use self::settings::Settings;
use self::subnet::PKey;
pub use self::subnet::{Membership, Memberships, Subnet};
pub use self::telemetry::{Counters, routes as telemetry_routes};
use crate::faults::Device;
use crate::http::{Refusal, Routes, authorization};
use crate::world::Site;

/// The prefix chooses the credential. Both go by the name `Basic`, but a token is not encoded.
pub fn routes(site: &Arc<Site>) -> Routes {
    let credentials = &site.config.credentials;
    let login = format!("{}:{}", credentials.ufm_username, credentials.ufm_password);
    let guarded =
        |secret: String| api().layer(from_fn_with_state((site.clone(), secret), authenticate));
    Routes::new()
        .nest("/ufmRest", guarded(BASE64_STANDARD.encode(login)))
        .nest("/ufmRestV3", guarded(credentials.ufm_token.clone()))
}

pub fn control_routes() -> Routes {
    Routes::new()
        .route("/ufm/settings", post(settings::change))
        .route("/machines/{id}/traffic", post(telemetry::send))
        .route("/machines/{id}/counters", post(telemetry::disturb))
}

fn api() -> Routes {
    let partitions = get(read::partitions).post(write::add_members).put(write::set_members);
    Routes::new()
        .route("/app/ufm_version", get(read::version))
        .route("/app/smconf", get(read::subnet_manager))
        .route("/resources/ports", get(read::ports))
        .route("/resources/pkeys", partitions.clone())
        .route("/resources/pkeys/", partitions)
        .route("/resources/pkeys/add", post(write::create))
        .route("/resources/pkeys/qos_conf", put(write::set_qos))
        .route("/resources/pkeys/{pkey}", get(read::partition).delete(write::delete))
        .route("/resources/pkeys/{pkey}/guids/{guids}", delete(write::remove_members))
        .route("/actions/remove_guids_from_pkey", post(write::remove_members_by_action))
}

async fn authenticate(
    State((site, secret)): State<(Arc<Site>, String)>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    if authorization(request.headers(), "Basic") != Some(&secret) {
        return Err(Refusal::unauthorized("<html><body><h1>Unauthorized</h1></body></html>"));
    }
    site.read().faults.admit_method(Device::Ufm, request.method())?;
    Ok(next.run(request).await)
}

fn parse_pkey(text: &str) -> Result<PKey, Refusal> {
    PKey::parse(text).ok_or_else(|| Refusal::bad_request(format!("Invalid pkey {text}")))
}

fn no_partition(pkey: PKey) -> Refusal {
    Refusal::not_found(format!("PKey {pkey} was not found"))
}
