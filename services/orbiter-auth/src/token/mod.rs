//! Verifies the portal's access tokens.

mod claims;
mod keyring;
mod refusal;

use std::{sync::Arc, time::Duration};

use domain::{RealmName, Result};
use jsonwebtoken::{Algorithm, Validation, dangerous::insecure_decode_claims};
use serde::Deserialize;

pub use self::claims::Caller;
use self::{claims::Claims, keyring::Keyring, refusal::Refusal};
use crate::{config::Identity, drivers::keycloak::Keycloak, store::Store};

/// For a provider whose clock differs from ours.
const LEEWAY_SECONDS: u64 = 2;

pub struct Verifier {
    provider: Keycloak,
    keyring: Keyring,
    key_refresh: Duration,
    platform_realm: RealmName,
    validation: Validation,
    store: Store,
}

impl Verifier {
    pub fn new(config: &Identity, store: Store) -> anyhow::Result<Self> {
        let mut validation = Validation::new(Algorithm::RS256);
        validation.set_audience(&[&config.audience]);
        // The library checks a claim only if it is there.
        validation.set_required_spec_claims(&["aud", "exp", "iss", "sub"]);
        validation.validate_nbf = true;
        validation.leeway = LEEWAY_SECONDS;

        let provider = Keycloak::new(config)?;
        Ok(Self {
            keyring: Keyring::new(provider.clone()),
            provider,
            key_refresh: config.key_refresh,
            platform_realm: config.platform_realm.clone(),
            validation,
            store,
        })
    }

    /// Says whom a token speaks for. A refusal names its cause, and never quotes the token.
    pub async fn verify(&self, token: &str) -> Result<Caller> {
        let (key_id, issuer) = signer_of(token)?;
        // Trust is settled first, so that a token cannot make us fetch from a stranger's realm.
        let realm = self.provider.realm_of(&issuer).ok_or(Refusal::UntrustedIssuer)?;
        let tenant_id = if realm == self.platform_realm {
            None
        } else {
            Some(self.store.tenant_of(&realm).await?.ok_or(Refusal::UntrustedIssuer)?)
        };
        let key = self.keyring.key(&realm, &key_id).await?;
        let verified = jsonwebtoken::decode(token, &key, &self.validation);
        let claims = Claims::read(verified.map_err(Refusal::from)?.claims)?;
        Ok(claims.into_caller(&realm, tenant_id)?)
    }

    /// Fetches the keys in use again and again, so that withdrawn ones stop working.
    pub async fn keep_keys_fresh(self: Arc<Self>) -> anyhow::Result<()> {
        loop {
            tokio::time::sleep(self.key_refresh).await;
            self.keyring.refresh().await;
        }
    }
}

/// The key id and the issuer that a token gives, neither of them verified yet.
fn signer_of(token: &str) -> Result<(String, String), Refusal> {
    #[derive(Deserialize)]
    struct Unverified {
        iss: Option<String>,
    }

    let header = jsonwebtoken::decode_header(token)?;
    if header.alg != Algorithm::RS256 {
        return Err(Refusal::WrongAlgorithm);
    }
    let Unverified { iss } = insecure_decode_claims(token)?;
    let issuer = iss.ok_or_else(|| Refusal::MissingClaim("iss".into()))?;
    Ok((header.kid.ok_or(Refusal::UnknownKey)?, issuer))
}
