//! Our own Keycloak's admin API: a realm for each tenant, linked to the portal's provider.
//!
//! A realm is made by one import, which Keycloak commits whole or not at all. So it never exists
//! without the mark that says whose it is, and a crash leaves nothing half built.

mod blueprint;
mod client;
mod config;
mod link;
mod parts;
mod session;

use std::collections::HashMap;

use domain::{Error, RealmName, Result, TenantId};
use reconcile::Claim;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::Value;

pub use self::config::{Config, LinkConfig, Protocol};
use self::{
    blueprint::{Blueprint, OWNER_MARK},
    session::Session,
};

const REALMS: &str = "/admin/realms";

pub struct KeycloakAdmin {
    session: Session,
    blueprint: Blueprint,
}

/// Who has a realm's name, as one tenant sees it.
#[derive(Clone, Copy, PartialEq)]
enum Holder {
    Nobody,
    Tenant,
    Stranger,
    /// Our token may not look into the realm.
    Hidden,
}

impl KeycloakAdmin {
    /// The portal's issuer of a realm is `{portal_base_url}/realms/{realm}`.
    pub fn new(config: &Config, portal_base_url: &str, audience: &str) -> anyhow::Result<Self> {
        Ok(Self {
            session: Session::new(config)?,
            blueprint: Blueprint::new(config, portal_base_url, audience)?,
        })
    }

    /// Creates the tenant's realm unless it exists, and reads it back. Someone else's realm is a
    /// conflict.
    pub async fn ensure_realm(
        &self,
        realm: &RealmName,
        tenant_id: &TenantId,
        claim: &Claim,
    ) -> Result<()> {
        let wanted = self.blueprint.realm(realm, tenant_id);
        claim.fence(self.import(&wanted)).await?;
        match self.holder(realm, tenant_id).await? {
            Holder::Tenant => self.verify(realm, &wanted).await,
            Holder::Nobody => Err(Error::unavailable("Keycloak does not show the new realm yet")),
            Holder::Stranger | Holder::Hidden => {
                Err(Error::conflict(format!("realm {realm} is someone else's in Keycloak")))
            }
        }
    }

    /// Succeeds once the tenant has no realm of this name. Someone else's is left alone.
    pub async fn remove_realm(
        &self,
        realm: &RealmName,
        tenant_id: &TenantId,
        claim: &Claim,
    ) -> Result<()> {
        if self.holder(realm, tenant_id).await? != Holder::Tenant {
            return Ok(());
        }
        let path = format!("{REALMS}/{realm}");
        let reply = claim.fence(self.session.call(Method::DELETE, &path, None)).await?;
        if reply.status != StatusCode::NOT_FOUND {
            reply.accepted("delete a realm")?;
        }
        match self.holder(realm, tenant_id).await? {
            Holder::Tenant => Err(Error::unavailable("Keycloak still shows the deleted realm")),
            Holder::Nobody | Holder::Stranger | Holder::Hidden => Ok(()),
        }
    }

    /// Keeps the answer out of its errors, since that may quote the link's secret.
    async fn import(&self, realm: &Value) -> Result<()> {
        let status = self.session.call(Method::POST, REALMS, Some(realm)).await?.status;
        let error = match status.as_u16() {
            // A duplicate may be our own earlier attempt.
            200..=299 | 409 => return Ok(()),
            // An operator can put this right, and the work should then go on.
            403 => Error::unavailable("Keycloak does not let us create realms"),
            500.. => Error::unavailable("Keycloak failed to create a realm"),
            _ => Error::conflict("Keycloak refused to create a realm"),
        };
        Err(error.caused_by(status.to_string()))
    }

    /// A token has no rights in a realm made after it, by us or by another replica. So only a new
    /// token's word counts for [`Holder::Hidden`].
    async fn holder(&self, realm: &RealmName, tenant_id: &TenantId) -> Result<Holder> {
        let mut holder = self.look(realm, tenant_id).await?;
        if holder == Holder::Hidden {
            self.session.forget_token();
            holder = self.look(realm, tenant_id).await?;
        }
        if holder == Holder::Hidden {
            tracing::warn!(%realm, "Keycloak hides a realm from us, so it counts as someone else's");
        }
        Ok(holder)
    }

    async fn look(&self, realm: &RealmName, tenant_id: &TenantId) -> Result<Holder> {
        #[derive(Deserialize)]
        struct Shown {
            /// Missing from the stripped answer that a token without rights may get.
            id: Option<String>,
            #[serde(default)]
            attributes: HashMap<String, Value>,
        }

        let reply = self.session.call(Method::GET, &format!("{REALMS}/{realm}"), None).await?;
        let Shown { id, attributes } = match reply.status {
            StatusCode::NOT_FOUND => return Ok(Holder::Nobody),
            StatusCode::FORBIDDEN => return Ok(Holder::Hidden),
            _ => reply.accepted("show a realm")?.json()?,
        };
        Ok(match attributes.get(OWNER_MARK) {
            Some(owner) if owner == tenant_id.as_str() => Holder::Tenant,
            None if id.is_none() => Holder::Hidden,
            _ => Holder::Stranger,
        })
    }

    /// An import's success says nothing of the parts that Keycloak chose to ignore.
    async fn verify(&self, realm: &RealmName, wanted: &Value) -> Result<()> {
        let path =
            format!("{REALMS}/{realm}/partial-export?exportClients=true&exportGroupsAndRoles=true");
        let reply = self.session.call(Method::POST, &path, None).await?;
        match parts::first_missing(wanted, &reply.accepted("export a realm")?.json()?) {
            Some(part) => Err(Error::conflict(format!("realm {realm} lacks {part} in Keycloak"))),
            None => Ok(()),
        }
    }
}
