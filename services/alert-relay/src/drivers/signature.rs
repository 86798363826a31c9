//! Signatures as Standard Webhooks defines them.

use anyhow::Context;
use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::STANDARD};
use domain::{EventId, time::Time};
use secrecy::ExposeSecret;
use store::Sealer;

const PREFIX: &str = "whsec_";

pub fn new_secret() -> domain::Result<String> {
    Ok(format!("{PREFIX}{}", Sealer::generate_key()?.expose_secret()))
}

pub struct Signer {
    present: hmac::Key,
    /// It signs too until then, so that a receiver can change over when it likes.
    former: Option<(hmac::Key, Time)>,
}

impl Signer {
    pub fn new(secret: &str, former: Option<&(String, Time)>) -> anyhow::Result<Self> {
        let former =
            former.map(|(secret, until)| key(secret).map(|key| (key, *until))).transpose()?;
        Ok(Self { present: key(secret)?, former })
    }

    /// The value of the `webhook-signature` header.
    pub fn sign(&self, id: &EventId, now: Time, body: &[u8]) -> String {
        let sign = |key| {
            let mut mac = hmac::Context::with_key(key);
            mac.update(format!("{id}.{}.", now.timestamp()).as_bytes());
            mac.update(body);
            format!("v1,{}", STANDARD.encode(mac.sign()))
        };
        match &self.former {
            Some((former, until)) if now < *until => {
                format!("{} {}", sign(&self.present), sign(former))
            }
            _ => sign(&self.present),
        }
    }
}

fn key(secret: &str) -> anyhow::Result<hmac::Key> {
    let bytes = (secret.strip_prefix(PREFIX))
        .and_then(|encoded| STANDARD.decode(encoded).ok())
        .filter(|bytes| (24..=64).contains(&bytes.len()))
        .context("must be \"whsec_\" followed by 24 to 64 bytes in base64")?;
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &bytes))
}
