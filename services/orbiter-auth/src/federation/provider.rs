//! One trusted identity provider.

use domain::{RealmName, Result};
use jsonwebtoken::{Algorithm, Validation};

use super::{claims::Claims, keyring::Keyring};
use crate::{config, drivers::oidc::Oidc, jwt, refusal::Refusal};

pub(super) struct Provider {
    pub(super) settings: config::Provider,
    pub(super) keyring: Keyring,
    pub(super) access: Validation,
    pub(super) logout: Validation,
}

impl Provider {
    pub(super) fn new(section: &'static str, settings: config::Provider) -> anyhow::Result<Self> {
        let url = settings.base_url.as_ref().or(settings.issuer.as_ref());
        let oidc = Oidc::new(section, url.map_or("", String::as_str), settings.ca_file.as_deref())?;

        let mut logout = Validation::new(Algorithm::RS256);
        logout.set_audience(
            &[&settings.logout_audiences[..], std::slice::from_ref(&settings.audience)].concat(),
        );
        // Some versions of Keycloak leave `exp` out.
        logout.set_required_spec_claims(&["aud", "iss"]);
        let access = jwt::access_validation(&settings.audience);
        Ok(Self { keyring: Keyring::new(oidc), access, logout, settings })
    }

    /// The realm that an issuer speaks for, if it is exactly one of this provider's.
    pub(super) fn realm_of(&self, issuer: &str) -> Option<RealmName> {
        match &self.settings.base_url {
            Some(base_url) => jwt::realm_of(base_url, issuer),
            None => self
                .settings
                .realm
                .clone()
                .filter(|_| self.settings.issuer.as_deref() == Some(issuer)),
        }
    }

    pub(super) async fn verify(
        &self,
        token: &jwt::Unverified<'_>,
        rules: &Validation,
    ) -> Result<Claims> {
        let key = self.keyring.key(&token.issuer, &token.key_id).await?;
        let verified = jsonwebtoken::decode(token.text, &key, rules).map_err(Refusal::from)?;
        Ok(Claims::new(verified.header.typ, verified.claims))
    }
}
