//! The portal's identity provider, in Keycloak's shape. Any realm exists as soon as it is named.

use std::collections::HashMap;
use std::path::{Path as FilePath, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use chrono::Utc;
use jsonwebtoken::jwk::{Jwk, KeyAlgorithm, PublicKeyUse, ThumbprintHash};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::sync::OnceCell;
use uuid::Uuid;

use crate::files;
use crate::http::{Refusal, Routes, SiteState};
use crate::world::Site;

const TOKEN_SECONDS: i64 = 3600;
/// All realms publish this one encryption key, which nothing uses. No realm can have its name.
const ENCRYPTION_KEY: &str = "_encryption";

struct Key {
    private: EncodingKey,
    public: Jwk,
}

impl Key {
    fn load_or_generate(path: &FilePath) -> anyhow::Result<Self> {
        let pem = files::read_or_create(path, || {
            Ok(rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256)?.serialize_pem())
        })?;
        let private = EncodingKey::from_rsa_pem(pem.as_bytes())?;
        let mut public = Jwk::from_encoding_key(&private, Algorithm::RS256)?;
        public.common.key_id = Some(public.thumbprint(ThumbprintHash::SHA256)?);
        Ok(Self { private, public })
    }
}

/// The realms' keys. Each is made when it is first needed, as RSA keys are slow to make.
pub struct Realms {
    dir: PathBuf,
    keys: Mutex<HashMap<String, Arc<OnceCell<Arc<Key>>>>>,
}

impl Realms {
    pub fn new(dir: &FilePath) -> Self {
        Self { dir: dir.join("realms"), keys: Mutex::default() }
    }

    /// The realm's signing key and the encryption key.
    async fn keys(&self, realm: &str) -> Result<(Arc<Key>, Arc<Key>), Refusal> {
        check_name(realm)?;
        tokio::try_join!(self.key(realm), self.key(ENCRYPTION_KEY)).map_err(internal)
    }

    async fn key(&self, name: &str) -> anyhow::Result<Arc<Key>> {
        let cell = self.keys.lock().entry(name.to_owned()).or_default().clone();
        if let Some(key) = cell.get() {
            return Ok(key.clone());
        }
        let path = self.dir.join(format!("{name}.pem"));
        // In a task of its own: if the caller hangs up, a second key must not race the first.
        tokio::spawn(async move {
            let load = async || {
                tokio::task::spawn_blocking(move || Key::load_or_generate(&path).map(Arc::new))
                    .await?
            };
            cell.get_or_try_init(load).await.cloned()
        })
        .await?
    }
}

/// A realm's name becomes a file name and part of a URL.
fn check_name(realm: &str) -> Result<(), Refusal> {
    let valid = realm.len() <= 128
        && realm.starts_with(|first: char| first.is_ascii_alphanumeric())
        && realm.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    valid.then_some(()).ok_or_else(|| Refusal::not_found("Realm does not exist"))
}

fn internal(error: anyhow::Error) -> Refusal {
    Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))
}

fn issuer(site: &Site, realm: &str) -> String {
    format!("http://{}/realms/{realm}", site.config.listen.idp)
}

/// Signs a valid access token, changed by `overrides`. A null there removes a claim.
pub async fn mint(
    site: &Site,
    realm: &str,
    overrides: Map<String, Value>,
) -> Result<String, Refusal> {
    let (key, _) = site.realms.keys(realm).await?;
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

    let mut header = Header::new(Algorithm::RS256);
    header.kid = key.public.common.key_id.clone();
    jsonwebtoken::encode(&header, &claims, &key.private).context("cannot sign").map_err(internal)
}

pub fn routes() -> Routes {
    Routes::new()
        .route("/realms/{realm}/.well-known/openid-configuration", get(discovery))
        .route("/realms/{realm}/protocol/openid-connect/certs", get(certs))
}

async fn discovery(
    State(site): SiteState,
    Path(realm): Path<String>,
) -> Result<Json<Value>, Refusal> {
    check_name(&realm)?;
    let issuer = issuer(&site, &realm);
    Ok(Json(json!({
        "jwks_uri": format!("{issuer}/protocol/openid-connect/certs"),
        "issuer": issuer,
        "subject_types_supported": ["public"],
        // Keycloak lists symmetric algorithms too, which a verifier must not take up.
        "id_token_signing_alg_values_supported": ["RS256", "ES256", "HS256"],
    })))
}

async fn certs(State(site): SiteState, Path(realm): Path<String>) -> Result<Json<Value>, Refusal> {
    let (signing, encryption) = site.realms.keys(&realm).await?;
    let (mut signing, mut encryption) = (signing.public.clone(), encryption.public.clone());
    signing.common.public_key_use = Some(PublicKeyUse::Signature);
    encryption.common.public_key_use = Some(PublicKeyUse::Encryption);
    encryption.common.key_algorithm = Some(KeyAlgorithm::RSA_OAEP);
    // The useless key comes first, to catch a verifier that takes whichever does.
    Ok(Json(json!({"keys": [encryption, signing]})))
}
