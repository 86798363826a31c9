//! An identity provider that publishes one key set for every realm, and notes who asks.
//!
//! The realm `impostor` gives another's name in discovery, and `roaming` a closed port for its keys.

use std::sync::{Arc, LazyLock};

use axum::{
    Json, Router,
    extract::{Path, State},
    http::{StatusCode, header::RETRY_AFTER},
    response::{IntoResponse, Response},
    routing::get,
};
use jsonwebtoken::{Algorithm, EncodingKey, Header, jwk::Jwk};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

pub static FIRST: LazyLock<Key> = LazyLock::new(|| Key::generate("first"));
pub static SECOND: LazyLock<Key> = LazyLock::new(|| Key::generate("second"));

pub struct Key {
    id: &'static str,
    private: EncodingKey,
}

impl Key {
    fn generate(id: &'static str) -> Self {
        let pem = pki::Key::generate_rsa().unwrap().to_pem();
        Self { id, private: EncodingKey::from_rsa_pem(pem.as_bytes()).unwrap() }
    }

    pub fn sign(&self, claims: &Value) -> String {
        self.sign_as(Algorithm::RS256, Some(self.id), claims)
    }

    pub fn sign_as(&self, algorithm: Algorithm, key_id: Option<&str>, claims: &Value) -> String {
        let mut header = Header::new(algorithm);
        header.kid = key_id.map(String::from);
        jsonwebtoken::encode(&header, claims, &self.private).unwrap()
    }

    pub fn sign_typed(&self, typ: &str, claims: &Value) -> String {
        let mut header = Header::new(Algorithm::RS256);
        (header.kid, header.typ) = (Some(self.id.into()), Some(typ.into()));
        jsonwebtoken::encode(&header, claims, &self.private).unwrap()
    }

    pub fn jwk(&self) -> Value {
        let jwk = Jwk::from_encoding_key(&self.private, Algorithm::RS256).unwrap();
        with(json!(jwk), json!({"kid": self.id, "use": "sig"}))
    }
}

/// `base` with `changes` laid over it. A null removes a field.
pub fn with(mut base: Value, changes: Value) -> Value {
    let fields = base.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    base
}

pub struct Provider {
    pub base_url: String,
    state: Arc<Mutex<Published>>,
}

struct Published {
    keys: Result<Vec<Value>, StatusCode>,
    fetches: Vec<String>,
}

impl Provider {
    pub async fn start() -> Self {
        let state = Published { keys: Ok(vec![FIRST.jwk()]), fetches: Vec::new() };
        let state = Arc::new(Mutex::new(state));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base_url = format!("http://{}/auth", listener.local_addr().unwrap());
        let base = base_url.clone();
        let discovery = move |Path(realm): Path<String>| async move {
            let issuer =
                format!("{base}/realms/{}", if realm == "impostor" { "platform" } else { &realm });
            let host = if realm == "roaming" { "http://127.0.0.1:1/auth" } else { &base };
            Json(json!({"issuer": issuer, "jwks_uri": format!("{host}/keys/{realm}")}))
        };
        let router = Router::new()
            .route("/auth/realms/{realm}/.well-known/openid-configuration", get(discovery))
            .route("/auth/keys/{realm}", get(certs))
            .with_state(Arc::clone(&state));
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { base_url, state }
    }

    pub fn publish(&self, keys: Vec<Value>) {
        self.state.lock().keys = Ok(keys);
    }

    pub fn answer_with(&self, status: StatusCode) {
        self.state.lock().keys = Err(status);
    }

    /// The realm of each request so far.
    pub fn fetches(&self) -> Vec<String> {
        self.state.lock().fetches.clone()
    }

    /// Valid claims from `realm`, with `changes`.
    pub fn claims(&self, realm: &str, changes: Value) -> Value {
        let valid = json!({
            "iss": format!("{}/realms/{realm}", self.base_url),
            "aud": ["account", "gpuaas"],
            "typ": "Bearer",
            "sub": "asha",
            "exp": domain::time::now().timestamp() + 600,
            "realm_name": realm,
        });
        with(valid, changes)
    }
}

async fn certs(State(state): State<Arc<Mutex<Published>>>, Path(realm): Path<String>) -> Response {
    let mut state = state.lock();
    state.fetches.push(realm);
    match state.keys.clone() {
        Ok(keys) => Json(json!({ "keys": keys })).into_response(),
        Err(status @ StatusCode::TOO_MANY_REQUESTS) => {
            (status, [(RETRY_AFTER, "60")]).into_response()
        }
        Err(status) => status.into_response(),
    }
}
