//! The authorization code flow, with PKCE (RFC 7636).

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::{Error, Provider, Result, SCOPE, Tokens, read};

/// What to remember while the browser is at the provider. It is secret.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    state: String,
    nonce: String,
    verifier: String,
    redirect_uri: Url,
}

#[derive(Deserialize)]
struct IdClaims {
    iss: String,
    aud: Value,
    nonce: Option<String>,
}

impl Attempt {
    /// Comes back beside the code. A code with any other is someone else's.
    pub fn state(&self) -> &str {
        &self.state
    }
}

impl Provider {
    /// Where to send the browser.
    pub fn begin_login(&self, redirect_uri: Url) -> Result<(Url, Attempt)> {
        let attempt =
            Attempt { state: random()?, nonce: random()?, verifier: random()?, redirect_uri };
        let mut url = self.metadata.authorization_endpoint.clone();
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.registration.client_id),
            ("redirect_uri", attempt.redirect_uri.as_str()),
            ("scope", SCOPE),
            ("state", &attempt.state),
            ("nonce", &attempt.nonce),
            ("code_challenge", &challenge(&attempt.verifier)),
            ("code_challenge_method", "S256"),
        ]);
        Ok((url, attempt))
    }

    pub async fn finish_login(&self, attempt: &Attempt, code: &str) -> Result<Tokens> {
        let form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", attempt.redirect_uri.as_str()),
            ("code_verifier", &attempt.verifier),
        ];
        let tokens: Tokens = read(self.post(&self.metadata.token_endpoint, &form).await?).await?;
        // It came straight from the token endpoint, which stands in for its signature.
        let claims = tokens.id_token.as_ref().and_then(|token| claims(token.expose_secret()));
        let IdClaims { iss, aud, nonce } = claims.ok_or(Error::Unfit("sent no ID token"))?;
        let audience = aud.as_array().map_or(std::slice::from_ref(&aud), Vec::as_slice);
        let is_ours = iss == self.metadata.issuer
            && audience.iter().any(|it| *it == self.registration.client_id)
            && nonce.as_ref() == Some(&attempt.nonce);
        is_ours.then_some(tokens).ok_or(Error::Unfit("sent the ID token of another login"))
    }
}

fn claims(token: &str) -> Option<IdClaims> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()
}

pub(super) fn challenge(verifier: &str) -> String {
    URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()))
}

pub(super) fn random() -> Result<String> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| Error::Random)?;
    Ok(URL_SAFE_NO_PAD.encode(bytes))
}
