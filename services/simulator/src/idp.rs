//! The portal's identity provider, in Keycloak's shape. Any realm exists as soon as it is named.

mod logins;
mod pages;

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use chrono::Utc;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use uuid::Uuid;

pub use self::logins::Logins;
use crate::http::{Refusal, Routes, SiteState};
use crate::keys::Key;
use crate::world::Site;

const TOKEN_SECONDS: i64 = 3600;

/// Which of a realm's keys are published, numbered from zero. The newest signs.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Generations {
    oldest: u32,
    newest: u32,
}

fn generations(site: &Site, realm: &str) -> Result<Generations, Refusal> {
    if !is_realm_name(realm) {
        return Err(Refusal::not_found("Realm does not exist"));
    }
    Ok(site.read().rotations.get(realm).copied().unwrap_or_default())
}

/// A realm's name becomes a file name and part of a URL.
pub fn is_realm_name(name: &str) -> bool {
    name.len() <= 128
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

fn key_name(realm: &str, generation: u32) -> String {
    if generation == 0 { realm.to_owned() } else { format!("{realm}+{generation}") }
}

fn published(site: &Site, realm: &str) -> Result<Vec<String>, Refusal> {
    let Generations { oldest, newest } = generations(site, realm)?;
    Ok((oldest..=newest).map(|generation| key_name(realm, generation)).collect())
}

pub async fn signer(site: &Site, realm: &str) -> Result<Arc<Key>, Refusal> {
    site.keys.signer(&key_name(realm, generations(site, realm)?.newest)).await
}

/// Gives the realm a new signing key, which is on disk by the time it is returned.
pub async fn rotate(site: &Site, realm: &str, retire_old: bool) -> Result<Arc<Key>, Refusal> {
    // Made before it is published, so that nobody who reads the keys has to wait for it.
    let newest = generations(site, realm)?.newest + 1;
    let key = site.keys.signer(&key_name(realm, newest)).await?;
    {
        let mut world = site.write();
        let keys = world.rotations.get_or_insert_with(realm.to_owned(), Generations::default);
        keys.newest = keys.newest.max(newest);
        if retire_old {
            keys.oldest = keys.oldest.max(newest);
        }
    }
    site.journal.flushed().await;
    Ok(key)
}

pub fn issuer(site: &Site, realm: &str) -> String {
    format!("http://{}/realms/{realm}", site.config.listen.idp)
}

/// Signs a valid access token, changed by `overrides`. A null there removes a claim.
pub async fn mint(
    site: &Site,
    realm: &str,
    overrides: Map<String, Value>,
) -> Result<String, Refusal> {
    let key = signer(site, realm).await?;
    let now = Utc::now().timestamp();
    let defaults = [
        ("iss", json!(issuer(site, realm))),
        ("aud", json!("gpuaas")),
        ("typ", json!("Bearer")),
        ("sub", json!(format!("user-of-{realm}"))),
        ("jti", json!(Uuid::new_v4())),
        ("iat", json!(now)),
        ("exp", json!(now + TOKEN_SECONDS)),
        ("realm_name", json!(realm)),
    ];
    let mut claims = Map::from_iter(defaults.map(|(name, value)| (name.to_owned(), value)));
    claims.extend(overrides);
    claims.retain(|_, value| !value.is_null());
    key.sign(&claims)
}

pub fn routes() -> Routes {
    Routes::new()
        .route("/realms/{realm}/.well-known/openid-configuration", get(discovery))
        .route("/realms/{realm}/protocol/openid-connect/certs", get(certs))
        .route("/realms/{realm}/protocol/saml/descriptor", get(descriptor))
        .merge(logins::routes())
}

/// The discovery document of any Keycloak's realm.
pub fn describe(issuer: &str) -> Value {
    let endpoint = |name| format!("{issuer}/protocol/openid-connect/{name}");
    json!({
        "issuer": issuer,
        "authorization_endpoint": endpoint("auth"),
        "token_endpoint": endpoint("token"),
        "device_authorization_endpoint": endpoint("auth/device"),
        "revocation_endpoint": endpoint("revoke"),
        "userinfo_endpoint": endpoint("userinfo"),
        "end_session_endpoint": endpoint("logout"),
        "jwks_uri": endpoint("certs"),
        "response_types_supported": ["code"],
        "subject_types_supported": ["public"],
        "code_challenge_methods_supported": ["plain", "S256"],
        "token_endpoint_auth_methods_supported": ["client_secret_basic", "client_secret_post"],
        // Keycloak lists symmetric algorithms too, which a verifier must not take up.
        "id_token_signing_alg_values_supported": ["RS256", "ES256", "HS256"],
    })
}

async fn discovery(
    State(site): SiteState,
    Path(realm): Path<String>,
) -> Result<Json<Value>, Refusal> {
    generations(&site, &realm)?;
    Ok(Json(describe(&issuer(&site, &realm))))
}

async fn certs(State(site): SiteState, Path(realm): Path<String>) -> Result<Json<Value>, Refusal> {
    site.keys.publish(&published(&site, &realm)?).await.map(Json)
}

async fn descriptor(
    State(site): SiteState,
    Path(realm): Path<String>,
) -> Result<impl IntoResponse, Refusal> {
    let keys = site.keys.all(&published(&site, &realm)?).await?;
    let keys: String = keys.iter().map(|key| key_descriptor(key)).collect();
    let issuer = issuer(&site, &realm);
    let at = format!(
        r#"Binding="urn:oasis:names:tc:SAML:2.0:bindings:HTTP-POST" Location="{issuer}/protocol/saml""#
    );
    let xml = format!(
        r#"<md:EntityDescriptor xmlns:md="urn:oasis:names:tc:SAML:2.0:metadata" xmlns:ds="http://www.w3.org/2000/09/xmldsig#" entityID="{issuer}">
<md:IDPSSODescriptor protocolSupportEnumeration="urn:oasis:names:tc:SAML:2.0:protocol">
{keys}<md:SingleLogoutService {at}/>
<md:NameIDFormat>urn:oasis:names:tc:SAML:2.0:nameid-format:persistent</md:NameIDFormat>
<md:SingleSignOnService {at}/>
</md:IDPSSODescriptor>
</md:EntityDescriptor>
"#
    );
    Ok(([(CONTENT_TYPE, "application/xml")], xml))
}

fn key_descriptor(key: &Key) -> String {
    format!(
        "<md:KeyDescriptor use=\"signing\"><ds:KeyInfo><ds:KeyName>{}</ds:KeyName><ds:X509Data>\
         <ds:X509Certificate>{}</ds:X509Certificate></ds:X509Data></ds:KeyInfo></md:KeyDescriptor>\n",
        key.id().unwrap_or_default(),
        key.certificate,
    )
}
