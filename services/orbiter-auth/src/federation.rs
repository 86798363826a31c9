//! Verifies the tokens of identity providers.

mod claims;
mod keyring;
mod provider;

use std::{sync::Arc, time::Duration};

use domain::{ProviderName, RealmName, Result};
use futures::future::join_all;

pub use self::claims::{Logout, Person};
use self::provider::Provider;
use crate::{
    config::Identity,
    jwt::{self, Unverified},
    model::Realm,
    refusal::{Attempt, Refusal},
    store::Store,
};

pub struct Federation {
    /// The portal's comes first.
    providers: Vec<Provider>,
    platform_issuer: String,
    platform_realm: RealmName,
    key_refresh: Duration,
    store: Store,
}

impl Federation {
    pub fn new(config: &Identity, store: Store) -> anyhow::Result<Self> {
        let providers = config.all_providers().map(|(section, settings)| {
            Provider::new(
                if section == "identity" { "identity" } else { "identity.providers" },
                settings,
            )
        });
        Ok(Self {
            providers: providers.collect::<anyhow::Result<_>>()?,
            platform_issuer: jwt::issuer(&config.base_url, &config.platform_realm),
            platform_realm: config.platform_realm.clone(),
            key_refresh: config.key_refresh,
            store,
        })
    }

    /// Says whom an access token speaks for. A refusal names its cause, and never quotes the token.
    pub async fn verify(&self, token: &str, attempt: &mut Attempt) -> Result<Person> {
        let token = Unverified::read(token)?;
        let (provider, realm) = self.trust(&token.issuer, attempt).await?;
        let claims = provider.verify(&token, &provider.access).await?;
        Ok(claims.into_person(&provider.settings, realm)?)
    }

    pub(crate) async fn verify_logout(&self, token: &str, attempt: &mut Attempt) -> Result<Logout> {
        let token = Unverified::read(token)?;
        let (provider, realm) = self.trust(&token.issuer, attempt).await?;
        let claims = provider.verify(&token, &provider.logout).await?;
        Ok(claims.into_logout(&provider.settings, realm)?)
    }

    /// Settled before any key is fetched, so that a token cannot send us to a stranger.
    async fn trust(&self, issuer: &str, attempt: &mut Attempt) -> Result<(&Provider, Realm)> {
        let mut candidates =
            self.providers.iter().filter_map(|it| Some((it, it.realm_of(issuer)?)));
        // A provider with many realms speaks for the platform only if it is the portal's.
        let (provider, name) = candidates
            .find(|(provider, name)| {
                *name != self.platform_realm
                    || issuer == self.platform_issuer
                    || provider.settings.realm.is_some()
            })
            .ok_or(Refusal::UntrustedIssuer)?;
        Ok((provider, self.realm(name, attempt).await?))
    }

    /// The platform's realm, or one that is bound to a tenant.
    pub(crate) async fn realm(&self, name: RealmName, attempt: &mut Attempt) -> Result<Realm> {
        if name == self.platform_realm {
            return Ok(Realm { name, tenant_id: None });
        }
        let tenant_id = Some(self.store.tenant_of(&name).await?.ok_or(Refusal::UntrustedIssuer)?);
        attempt.tenant_id.clone_from(&tenant_id);
        Ok(Realm { name, tenant_id })
    }

    pub(crate) fn knows(&self, name: &ProviderName) -> bool {
        self.providers.iter().any(|provider| provider.settings.people() == name)
    }

    /// Whether operators could log in the usual way.
    pub(crate) async fn is_portal_up(&self) -> bool {
        let Some(portal) = self.providers.first() else { return false };
        portal.keyring.is_publishing(&self.platform_issuer).await
    }

    /// Fetches the keys in use again and again, so that withdrawn ones stop working.
    pub async fn keep_keys_fresh(self: Arc<Self>) -> anyhow::Result<()> {
        // Each on its own, so that one provider's outage delays no other's refresh.
        let refreshes = self.providers.iter().map(|it| it.keyring.refresh_every(self.key_refresh));
        join_all(refreshes.collect::<Vec<_>>()).await;
        Ok(())
    }
}
