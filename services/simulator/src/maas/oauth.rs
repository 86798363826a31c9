//! OAuth 1.0 with PLAINTEXT signatures.

use std::collections::{BTreeSet, HashMap};

use axum::http::HeaderMap;
use chrono::Utc;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

use crate::http::{Refusal, authorization};

const MAX_AGE_SECONDS: i64 = 300;

/// The timestamps and nonces that were used, oldest first.
#[derive(Default)]
pub struct Nonces(Mutex<BTreeSet<(i64, String)>>);

impl Nonces {
    /// Whether this is the nonce's first use.
    fn spend(&self, timestamp: i64, nonce: &str, now: i64) -> bool {
        let mut used = self.0.lock();
        while used.first().is_some_and(|(oldest, _)| *oldest < now - MAX_AGE_SECONDS) {
            used.pop_first();
        }
        used.insert((timestamp, nonce.to_owned()))
    }
}

pub fn verify(headers: &HeaderMap, api_key: &str, nonces: &Nonces) -> Result<(), Refusal> {
    let refuse = |reason: &str| Refusal::unauthorized(format!("Authorization Error: {reason}"));
    let header = authorization(headers, "OAuth").ok_or_else(|| refuse("no credentials"))?;
    let fields: HashMap<_, _> = header
        .split(',')
        .filter_map(|field| field.trim().split_once('='))
        .map(|(name, value)| {
            (name, percent_decode_str(value.trim_matches('"')).decode_utf8_lossy())
        })
        .collect();
    let field = |name: &str| {
        let value = fields.get(name).map(|value| value.as_ref());
        value.ok_or_else(|| refuse(&format!("{name} is missing")))
    };

    if field("oauth_signature_method")? != "PLAINTEXT" {
        return Err(refuse("the signature method is not supported"));
    }
    // The signature is the empty consumer secret, an ampersand, and the token secret.
    let secret = field("oauth_signature")?.strip_prefix('&');
    let presented = [Some(field("oauth_consumer_key")?), Some(field("oauth_token")?), secret];
    if !api_key.split(':').map(Some).eq(presented) {
        return Err(refuse("invalid API key"));
    }
    let now = Utc::now().timestamp();
    let timestamp = field("oauth_timestamp")?.parse::<i64>().ok();
    let timestamp = timestamp.filter(|timestamp| *timestamp >= now - MAX_AGE_SECONDS);
    let timestamp = timestamp.ok_or_else(|| refuse("expired timestamp"))?;
    if !nonces.spend(timestamp, field("oauth_nonce")?, now) {
        return Err(refuse("nonce already used"));
    }
    Ok(())
}
