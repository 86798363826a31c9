//! Our own Keycloak, under `/auth`: the admin API, and the realms that were made through it.

mod admin;
mod broker;
mod claims;
mod link;
mod login;
mod realm;
mod wire;

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde_json::{Value, json};

pub use self::broker::log_in;
pub use self::login::Tokens;
pub use self::realm::Realms;
use crate::http::{Refusal, Routes, SiteState};
use crate::idp;
use crate::world::Site;

pub fn routes(site: &Arc<Site>) -> Routes {
    let admin = admin::routes().layer(from_fn_with_state(site.clone(), login::require_token));
    Routes::new()
        .route("/auth/realms/{realm}/.well-known/openid-configuration", get(discovery))
        .route("/auth/realms/{realm}/protocol/openid-connect/certs", get(certs))
        .route("/auth/realms/{realm}/protocol/openid-connect/token", post(login::issue))
        .nest("/auth/admin", admin)
}

fn base_url(site: &Site) -> String {
    format!("http://{}/auth", site.config.listen.idp)
}

fn issuer(site: &Site, realm: &str) -> String {
    format!("{}/realms/{realm}", base_url(site))
}

async fn discovery(
    State(site): SiteState,
    Path(realm): Path<String>,
) -> Result<Json<Value>, Problem> {
    site.read().keycloak.get(&realm)?;
    Ok(Json(idp::describe(&issuer(&site, &realm))))
}

async fn certs(State(site): SiteState, Path(realm): Path<String>) -> Result<Json<Value>, Problem> {
    let key = site.read().keycloak.get(&realm)?.key_name();
    Ok(Json(site.keys.publish(&[key]).await?))
}

/// Every realm but `master`, for the control route.
pub fn dump(realms: &Realms) -> impl Iterator<Item = Value> {
    realms.created().map(|realm| {
        let links = realm.identity_providers.iter().map(|provider| {
            let mut link = json!(provider);
            link["mappers"] = json!(realm.mappers_of(&provider.alias).collect::<Vec<_>>());
            link
        });
        json!({
            "realm": realm.realm,
            "tenant_id": realm.attributes.get("gpuaas.tenant_id"),
            "settings": realm.settings(),
            "roles": realm.roles.realm.iter().map(|role| &*role.name).collect::<Value>(),
            "clients": realm.clients,
            "user_attributes": realm.profile().unwrap_or_default().attributes,
            "links": links.collect::<Value>(),
        })
    })
}

/// A refusal in Keycloak's JSON, which has two names for the message.
struct Problem(Refusal);

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Refusal { status, message } = self.0;
        let field = match status {
            StatusCode::BAD_REQUEST | StatusCode::CONFLICT => "errorMessage",
            _ => "error",
        };
        (status, Json(json!({field: message}))).into_response()
    }
}
