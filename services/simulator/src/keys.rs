//! The RSA keys of both Keycloaks. Each is made when it is first needed, as they are slow to make.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::try_join_all;
use jsonwebtoken::jwk::{Jwk, KeyAlgorithm, PublicKeyUse, ThumbprintHash};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::sync::OnceCell;

use crate::files;
use crate::http::Refusal;

/// All realms publish this one encryption key, which nothing uses. No realm can have its name.
const ENCRYPTION_KEY: &str = "_encryption";

pub struct Key {
    private: EncodingKey,
    public: Jwk,
    /// Self-signed, in Base64, as SAML publishes it. A key always yields the same one.
    pub certificate: String,
}

impl Key {
    fn load_or_generate(path: &Path) -> anyhow::Result<Self> {
        let pem = files::read_or_create(path, || {
            Ok(rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256)?.serialize_pem())
        })?;
        let private = EncodingKey::from_rsa_pem(pem.as_bytes())?;
        let mut public = Jwk::from_encoding_key(&private, Algorithm::RS256)?;
        public.common.key_id = Some(public.thumbprint(ThumbprintHash::SHA256)?);
        let certificate =
            rcgen::CertificateParams::default().self_signed(&rcgen::KeyPair::from_pem(&pem)?)?;
        Ok(Self { private, public, certificate: BASE64_STANDARD.encode(certificate.der()) })
    }

    pub fn id(&self) -> Option<&str> {
        self.public.common.key_id.as_deref()
    }

    pub fn sign(&self, claims: &Map<String, Value>) -> Result<String, Refusal> {
        let mut header = Header::new(Algorithm::RS256);
        header.kid = self.public.common.key_id.clone();
        jsonwebtoken::encode(&header, claims, &self.private)
            .context("cannot sign")
            .map_err(internal)
    }

    fn published(&self, purpose: PublicKeyUse, algorithm: KeyAlgorithm) -> Jwk {
        let mut jwk = self.public.clone();
        jwk.common.public_key_use = Some(purpose);
        jwk.common.key_algorithm = Some(algorithm);
        jwk
    }
}

pub struct Keys {
    dir: PathBuf,
    cells: Mutex<HashMap<String, Arc<OnceCell<Arc<Key>>>>>,
}

impl Keys {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.join("realms"), cells: Mutex::default() }
    }

    /// A key to sign with. Its verifier will soon ask for the encryption key, so that is made too.
    pub async fn signer(&self, name: &str) -> Result<Arc<Key>, Refusal> {
        Ok(tokio::try_join!(self.get(name), self.get(ENCRYPTION_KEY))?.0)
    }

    pub async fn all(&self, names: &[String]) -> Result<Vec<Arc<Key>>, Refusal> {
        try_join_all(names.iter().map(|name| self.get(name))).await
    }

    /// The JWKS of a realm with these signing keys.
    pub async fn publish(&self, names: &[String]) -> Result<Value, Refusal> {
        let (encryption, signing) = tokio::try_join!(self.get(ENCRYPTION_KEY), self.all(names))?;
        // The useless key comes first, to catch a verifier that takes whichever does.
        let mut keys = vec![encryption.published(PublicKeyUse::Encryption, KeyAlgorithm::RSA_OAEP)];
        keys.extend(
            signing.iter().map(|key| key.published(PublicKeyUse::Signature, KeyAlgorithm::RS256)),
        );
        Ok(json!({"keys": keys}))
    }

    async fn get(&self, name: &str) -> Result<Arc<Key>, Refusal> {
        let cell = self.cells.lock().entry(name.to_owned()).or_default().clone();
        if let Some(key) = cell.get() {
            return Ok(key.clone());
        }
        let path = self.dir.join(format!("{name}.pem"));
        // In a task of its own: if the caller hangs up, a second key must not race the first.
        let task = tokio::spawn(async move {
            let load = async || {
                tokio::task::spawn_blocking(move || Key::load_or_generate(&path).map(Arc::new))
                    .await?
            };
            cell.get_or_try_init(load).await.cloned()
        });
        task.await.map_err(anyhow::Error::from).flatten().map_err(internal)
    }
}

fn internal(error: anyhow::Error) -> Refusal {
    Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))
}
