//! Who signs the certificates of sites, and of the listener that they reach.

mod conformity;
mod credentials_manager;
mod internal;
mod link;
mod vault;

use std::{sync::Arc, time::Duration};

use domain::{Error, Result};
use pki::{Key, Profile, SigningRequest};
use secrecy::SecretString;

pub use self::{
    credentials_manager::{CredentialsManager, CredentialsManagerConfig},
    vault::{Vault, VaultConfig},
};
use crate::{Config, ca::Ca};

#[tonic::async_trait]
pub trait Issuer: Send + Sync {
    /// In PEM, the one that it issues under first.
    async fn roots(&self) -> Result<String>;

    /// Returns the chain in PEM. It says what `profile` says, whatever the request asks for.
    async fn sign(
        &self,
        request: &SigningRequest,
        profile: &Profile,
        lifetime: Duration,
    ) -> Result<String>;

    /// Returns a chain and its new key.
    async fn generate(
        &self,
        kind: KeyKind,
        profile: &Profile,
        lifetime: Duration,
    ) -> Result<(String, SecretString)> {
        let made = tokio::task::spawn_blocking(move || kind.generate()).await;
        let (request, key) = made.map_err(Error::internal)?.map_err(Error::internal)?;
        Ok((self.sign(&request, profile, lifetime).await?, key))
    }

    /// Our own listeners learn of a revocation from us. This tells whoever else relies on the issuer.
    async fn revoke(&self, _serial: &str) -> Result<()> {
        Ok(())
    }

    fn is_outside(&self) -> bool {
        true
    }
}

#[derive(Clone, Copy, Debug)]
pub enum KeyKind {
    /// P-256, in PKCS#8.
    Elliptic,
    /// 2048 bits, in PKCS#1.
    Rsa,
}

impl KeyKind {
    fn generate(self) -> pki::Result<(SigningRequest, SecretString)> {
        let (request, key) = match self {
            Self::Elliptic => {
                Key::generate().map(|key| (key.signing_request(), Ok(key.to_pem())))?
            }
            Self::Rsa => {
                Key::generate_rsa().map(|key| (key.signing_request(), key.to_pkcs1_pem()))?
            }
        };
        Ok((SigningRequest::from_pem(&request?)?, key?.into()))
    }
}

/// For one call to an outside issuer, unless the settings say otherwise.
fn timeout() -> Duration {
    Duration::from_secs(20)
}

pub(crate) fn configured(config: &Config, ca: &Arc<Ca>) -> anyhow::Result<Arc<dyn Issuer>> {
    Ok(match (&config.vault, &config.credentials_manager) {
        (Some(vault), _) => Arc::new(Vault::new(vault)?),
        (_, Some(manager)) => Arc::new(CredentialsManager::new(manager)?),
        (None, None) => ca.clone(),
    })
}
