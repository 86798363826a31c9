//! The admin REST routes. A creation answers 201 with a Location, and no body.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, LOCATION};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::login::Admin;
use super::wire::{ProviderMapper, Realm};
use super::{Problem, base_url};
use crate::faults::Device;
use crate::http::{Refusal, Routes, parse_json};
use crate::world::Site;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

type Reply<T = Json<Value>> = Result<T, Problem>;

pub fn routes() -> Routes {
    let instances = "/realms/{realm}/identity-provider/instances";
    Routes::new()
        .route("/realms", post(import))
        .route("/realms/{realm}", get(realm).delete(delete))
        .route("/realms/{realm}/partial-export", post(export))
        .route("/realms/{realm}/roles", get(roles).post(add_role))
        .route("/realms/{realm}/clients", get(clients).post(add_client))
        .route("/realms/{realm}/users/profile", get(profile).put(set_profile))
        .route(instances, get(providers).post(add_provider))
        .route(&format!("{instances}/{{alias}}/mappers"), get(mappers).post(add_mapper))
}

/// One authenticated call, and the names in its path.
struct Call {
    site: Arc<Site>,
    admin: Admin,
    names: Names,
    path: String,
    is_json: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Names {
    realm: String,
    alias: String,
}

impl FromRequestParts<Arc<Site>> for Call {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, site: &Arc<Site>) -> Result<Self, StatusCode> {
        let names = Path::from_request_parts(parts, site).await;
        let content_type = parts.headers.get(CONTENT_TYPE);
        Ok(Self {
            site: site.clone(),
            admin: *parts.extensions.get().ok_or(StatusCode::UNAUTHORIZED)?,
            names: names.map(|Path(names)| names).map_err(|_| StatusCode::BAD_REQUEST)?,
            path: parts.uri.path().to_owned(),
            is_json: content_type.is_some_and(|it| it.as_bytes().starts_with(b"application/json")),
        })
    }
}

impl Call {
    fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T, Refusal> {
        let unsupported = || Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "Expected JSON");
        if self.is_json { parse_json(body) } else { Err(unsupported()) }
    }

    fn permit(&self, realm: &Realm) -> Result<(), Refusal> {
        let forbidden = || Refusal::new(StatusCode::FORBIDDEN, "HTTP 403 Forbidden");
        self.admin.may_manage(realm).then_some(()).ok_or_else(forbidden)
    }

    fn read(&self, show: impl FnOnce(&Realm) -> Result<Value, Refusal>) -> Reply {
        let world = self.site.read();
        let realm = world.keycloak.get(&self.names.realm)?;
        self.permit(realm)?;
        Ok(Json(show(realm)?))
    }

    fn change<T>(&self, change: impl FnOnce(&mut Realm) -> Result<T, Refusal>) -> Reply<T> {
        let mut world = self.site.write();
        self.permit(world.keycloak.get(&self.names.realm)?)?;
        world.faults.admit_addition(Device::Keycloak)?;
        Ok(change(world.keycloak.get_mut(&self.names.realm)?)?)
    }

    fn add<T: DeserializeOwned>(
        &self,
        body: &[u8],
        add: impl FnOnce(&mut Realm, T) -> Result<String, Refusal>,
    ) -> Reply<Response> {
        Ok(self.created(&self.change(|realm| add(realm, self.parse(body)?))?))
    }

    fn created(&self, name: &str) -> Response {
        let name = utf8_percent_encode(name, ESCAPED);
        let location = format!("{}/admin{}/{name}", base_url(&self.site), self.path);
        (StatusCode::CREATED, [(LOCATION, location)]).into_response()
    }
}

async fn import(call: Call, body: Bytes) -> Reply<Response> {
    let realm: Realm = call.parse(&body)?;
    let name = realm.realm.clone();
    let mut world = call.site.write();
    world.faults.admit_addition(Device::Keycloak)?;
    world.keycloak.import(realm)?;
    Ok(call.created(&name))
}

/// A token without rights gets no refusal here, only less.
async fn realm(call: Call) -> Reply {
    let world = call.site.read();
    let realm = world.keycloak.get(&call.names.realm)?;
    let stripped = || json!({"realm": realm.realm});
    Ok(Json(if call.admin.may_manage(realm) { realm.settings() } else { stripped() }))
}

async fn delete(call: Call) -> Reply<StatusCode> {
    let mut world = call.site.write();
    call.permit(world.keycloak.get(&call.names.realm)?)?;
    world.keycloak.remove(&call.names.realm)?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExportQuery {
    export_clients: bool,
    export_groups_and_roles: bool,
}

async fn export(call: Call, Query(query): Query<ExportQuery>) -> Reply {
    call.read(|realm| {
        let mut realm = realm.clone();
        if !query.export_clients {
            realm.clients.clear();
            realm.scope_mappings.clear();
        }
        if !query.export_groups_and_roles {
            realm.roles.realm.clear();
        }
        Ok(json!(realm))
    })
}

async fn roles(call: Call) -> Reply {
    call.read(|realm| Ok(json!(realm.roles.realm)))
}

async fn add_role(call: Call, body: Bytes) -> Reply<Response> {
    call.add(&body, Realm::add_role)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClientQuery {
    client_id: Option<String>,
}

async fn clients(call: Call, Query(query): Query<ClientQuery>) -> Reply {
    call.read(|realm| {
        Ok(match &query.client_id {
            Some(client_id) => json!(realm.client(client_id).as_slice()),
            None => json!(realm.clients),
        })
    })
}

async fn add_client(call: Call, body: Bytes) -> Reply<Response> {
    call.add(&body, Realm::add_client)
}

async fn profile(call: Call) -> Reply {
    call.read(|realm| Ok(json!(realm.profile()?)))
}

async fn set_profile(call: Call, body: Bytes) -> Reply {
    call.change(|realm| realm.set_profile(&call.parse(&body)?))?;
    profile(call).await
}

async fn providers(call: Call) -> Reply {
    call.read(|realm| Ok(json!(realm.identity_providers)))
}

async fn add_provider(call: Call, body: Bytes) -> Reply<Response> {
    call.add(&body, Realm::add_provider)
}

async fn mappers(call: Call) -> Reply {
    call.read(|realm| {
        let provider = realm.provider(&call.names.alias)?;
        Ok(json!(realm.mappers_of(&provider.alias).collect::<Vec<_>>()))
    })
}

async fn add_mapper(call: Call, body: Bytes) -> Reply<Response> {
    call.add(&body, |realm, mapper: ProviderMapper| {
        realm.provider(&call.names.alias)?;
        realm.add_provider_mapper(mapper)
    })
}
