//! Signatures as Standard Webhooks defines them.

use anyhow::Context;
use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::STANDARD};
use domain::EventId;
use secrecy::{ExposeSecret, SecretString};

pub struct SigningKey(hmac::Key);

impl SigningKey {
    pub fn new(secret: &SecretString) -> anyhow::Result<Self> {
        let bytes = (secret.expose_secret().strip_prefix("whsec_"))
            .and_then(|encoded| STANDARD.decode(encoded).ok())
            .filter(|bytes| (24..=64).contains(&bytes.len()))
            .context("must be \"whsec_\" followed by 24 to 64 bytes in base64")?;
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &bytes)))
    }

    /// The value of the `webhook-signature` header.
    pub fn sign(&self, id: &EventId, timestamp: i64, body: &[u8]) -> String {
        let mut mac = hmac::Context::with_key(&self.0);
        mac.update(format!("{id}.{timestamp}.").as_bytes());
        mac.update(body);
        format!("v1,{}", STANDARD.encode(mac.sign()))
    }
}
