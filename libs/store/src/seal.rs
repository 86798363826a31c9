//! Secrets at rest, under AES-256-GCM.

use anyhow::Context;
use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey},
    digest::{SHA256, digest},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use domain::{Error, Result};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use crate::Config;

/// A nonce and a ciphertext, in base64.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, sqlx::Type)]
#[serde(transparent)]
#[sqlx(transparent)]
pub struct Sealed(String);

impl From<String> for Sealed {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl From<Sealed> for String {
    fn from(Sealed(text): Sealed) -> Self {
        text
    }
}

/// Seals with the present key, and opens with that or any earlier one.
pub struct Sealer {
    present: Key,
    earlier: Vec<Key>,
}

struct Key {
    cipher: RandomizedNonceKey,
    /// Names it without giving it away.
    fingerprint: String,
}

impl Key {
    fn read(text: &SecretString) -> Option<Self> {
        let bytes = STANDARD.decode(text.expose_secret().trim()).ok()?;
        let cipher = RandomizedNonceKey::new(&AES_256_GCM, &bytes).ok()?;
        let digest = digest(&SHA256, &[b"gpuaas key fingerprint", &bytes[..]].concat());
        Some(Self { cipher, fingerprint: hex::encode(&digest.as_ref()[..8]) })
    }
}

impl Sealer {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        Self::from_keys("database", &config.sealing_key, &config.old_sealing_keys)
    }

    /// From the settings `sealing_key` and `old_sealing_keys` of `section`.
    pub fn from_keys(
        section: &str,
        present: &SecretString,
        earlier: &[SecretString],
    ) -> anyhow::Result<Self> {
        let key = |setting: &str, text: &SecretString| {
            Key::read(text).with_context(|| {
                format!("bad setting `{section}.{setting}`: expected 32 bytes in base64")
            })
        };
        let earlier = earlier.iter().map(|text| key("old_sealing_keys", text));
        Ok(Self {
            present: key("sealing_key", present)?,
            earlier: earlier.collect::<Result<_, _>>()?,
        })
    }

    /// 32 random bytes in base64.
    pub fn generate_key() -> Result<SecretString> {
        let mut bytes = [0; 32];
        aws_lc_rs::rand::fill(&mut bytes).map_err(Error::internal)?;
        Ok(STANDARD.encode(bytes).into())
    }

    /// Of the present key.
    pub fn fingerprint(&self) -> &str {
        &self.present.fingerprint
    }

    pub fn has_key(&self, fingerprint: &str) -> bool {
        self.keys().any(|key| key.fingerprint == fingerprint)
    }

    /// `place` says where the secret belongs. Copied anywhere else, it does not open.
    pub fn seal(&self, place: &str, secret: &[u8]) -> Result<Sealed> {
        Ok(Sealed(STANDARD.encode(self.seal_bytes(place, secret)?)))
    }

    pub fn open(&self, place: &str, sealed: &Sealed) -> Result<Vec<u8>> {
        let bytes = STANDARD.decode(&sealed.0).ok();
        bytes
            .and_then(|bytes| self.open_bytes(place, &bytes))
            .ok_or_else(|| Error::internal(format!("no sealing key opens the secret of {place}")))
    }

    /// Like [`Self::seal`], for what is too large to spell out.
    pub fn seal_bytes(&self, place: &str, secret: &[u8]) -> Result<Vec<u8>> {
        let mut text = secret.to_vec();
        let nonce = self.present.cipher.seal_in_place_append_tag(Aad::from(place), &mut text);
        Ok([nonce.map_err(Error::internal)?.as_ref(), &text[..]].concat())
    }

    pub fn open_bytes(&self, place: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, text) = sealed.split_first_chunk::<NONCE_LEN>()?;
        self.keys().find_map(|key| {
            let (nonce, mut text) = (Nonce::assume_unique_for_key(*nonce), text.to_vec());
            key.cipher.open_in_place(nonce, Aad::from(place), &mut text).ok().map(|it| it.to_vec())
        })
    }

    fn keys(&self) -> impl Iterator<Item = &Key> {
        std::iter::once(&self.present).chain(&self.earlier)
    }
}
