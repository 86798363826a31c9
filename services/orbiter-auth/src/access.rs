//! From what a caller presents to what it may do.
//!
//! A token or key is first read into a [`Credential`], which says only who signed what. Our own
//! records then have the last word: revocations, memberships and suspension win over any token.

mod adoption;
mod authority;
mod browser;
mod mfa;
mod minting;
mod oauth;
mod standing;

use std::sync::Arc;

use domain::{
    Authority, KeyId, LoginId, Passport, ProjectId, Restrictions, Result, Role, Scope, TenantFacts,
    TenantId,
    time::{self, Time},
};
use mesh::passport::{LIFETIME, Signer};
use proto::auth::v1::TenantState;

pub(crate) use self::oauth::{Client, Issued};
use self::standing::{Standing, unless_refused};
use crate::{
    Config,
    config::{Identity, Tokens},
    federation::Federation,
    jwt::{self, Unverified},
    model::{Assertion, Digest, KeyKind, ProjectState, Realm, SecretKind},
    refusal::{Attempt, Refusal},
    signing::{Purpose, SigningKeys},
    store::{Store, Walled},
};

pub struct Access {
    federation: Arc<Federation>,
    keys: SigningKeys,
    store: Store,
    identity: Identity,
    tokens: Tokens,
}

struct Credential {
    realm: Realm,
    basis: Basis,
    expires_at: Time,
}

/// What a credential rests on.
enum Basis {
    /// An identity provider's token.
    Assertion {
        subject: String,
        assertion: Assertion,
    },
    /// A token that was exchanged for one.
    Login(LoginId),
    /// An API key, or a token that was issued for a client secret at that time.
    Key(KeyId, Option<Time>),
    Emergency {
        account: String,
        issued_at: Time,
    },
}

/// The tenant and project that a request names.
#[derive(Debug, Default)]
pub struct Named {
    pub tenant_id: Option<TenantId>,
    pub project_id: Option<ProjectId>,
}

impl Access {
    pub fn new(config: &Config, federation: Arc<Federation>, store: Store) -> Self {
        let (identity, tokens) = (config.identity.clone(), config.tokens.clone());
        Self { federation, keys: SigningKeys::new(store.db()), store, identity, tokens }
    }

    /// The passport of a token's holder, as claims and signed.
    pub async fn passport(
        &self,
        token: &str,
        named: &Named,
        attempt: &mut Attempt,
    ) -> Result<(Passport, String)> {
        let credential = self.read(token, attempt).await?;
        self.adopt(&credential, attempt).await?;

        let mut db = self.store.within(&credential.realm.scope()).await?;
        let home = credential.realm.tenant_id.as_ref();
        let epochs = db.epochs(&[home, home.or(named.tenant_id.as_ref())]).await?;
        let admitted = self.admit(&mut db, &credential, named, attempt).await;
        let (mut db, (standing, authority, mut restrictions)) =
            unless_refused(db, admitted).await?;
        if browser::is_browsers(token) {
            restrictions.routes = Some([browser::ROUTE.to_owned()].into());
        }
        // Being in the platform's realm shows no tenant by itself.
        let sees = home.is_some() || authority.roles.contains(&Role::PlatformSuperAdmin);
        let named = if sees { facts(&mut db, named).await? } else { None };

        let exp = standing.until.min(credential.expires_at).min(time::now() + LIFETIME).timestamp();
        let passport = Passport {
            actor: standing.principal.actor(),
            authority,
            restrictions,
            named,
            epochs,
            exp,
        };
        let key = self.keys.present(db.tx(), Purpose::Passports).await?;
        db.commit().await?;
        let signed = Signer::new(&key.bytes)?.sign(&passport)?;
        Ok((passport, signed))
    }

    async fn admit(
        &self,
        db: &mut Walled,
        credential: &Credential,
        named: &Named,
        attempt: &mut Attempt,
    ) -> Result<(Standing, Authority, Restrictions)> {
        let standing = self.standing(db, credential, attempt).await?;
        let (authority, restrictions) =
            self.authority(db, &credential.realm, &standing, named).await?;
        Ok((standing, authority, restrictions))
    }

    async fn read(&self, token: &str, attempt: &mut Attempt) -> Result<Credential> {
        if token.starts_with(SecretKind::Key.prefix()) {
            return self.read_key(token, KeyKind::ApiKey, attempt).await;
        }
        if browser::is_browsers(token) {
            return self.read_browsers(token, attempt).await;
        }
        let unverified = Unverified::read(token)?;
        match jwt::realm_of(&self.tokens.base_url, &unverified.issuer) {
            Some(realm) => {
                self.read_own(&unverified, self.federation.realm(realm, attempt).await?).await
            }
            None => self.read_foreign(token, attempt).await,
        }
    }

    async fn read_foreign(&self, token: &str, attempt: &mut Attempt) -> Result<Credential> {
        let person = self.federation.verify(token, attempt).await?;
        let basis = Basis::Assertion { subject: person.subject, assertion: person.assertion };
        Ok(Credential { realm: person.realm, basis, expires_at: person.expires_at })
    }

    /// The secret itself says whose it is, so the search spans all tenants.
    async fn read_key(
        &self,
        secret: &str,
        kind: KeyKind,
        attempt: &mut Attempt,
    ) -> Result<Credential> {
        let mut db = self.store.within(&Scope::Platform).await?;
        let key = db.key_with(&Digest::of(secret)).await?.filter(|key| key.kind == kind);
        let key = key.ok_or(Refusal::UnknownSecret)?;
        let tenant = db.tenant(&key.tenant_id).await?.ok_or(Refusal::DeletedTenant)?;
        attempt.tenant_id = Some(key.tenant_id.clone());
        let realm = Realm { name: tenant.resource.spec.realm_name, tenant_id: Some(key.tenant_id) };
        Ok(Credential { realm, basis: Basis::Key(key.key_id, None), expires_at: key.expires_at })
    }
}

async fn facts(db: &mut Walled, named: &Named) -> Result<Option<TenantFacts>> {
    let Some(tenant_id) = &named.tenant_id else { return Ok(None) };
    let Some(tenant) = db.tenant(tenant_id).await? else { return Ok(None) };
    let project = match &named.project_id {
        Some(project_id) => db.find_project(tenant_id, project_id).await?,
        None => None,
    };
    Ok(Some(TenantFacts {
        tenant_id: tenant_id.clone(),
        active: tenant.resource.state() == TenantState::Active,
        timezone: tenant.resource.spec.timezone,
        project_deleted: project.as_ref().is_some_and(|it| it.state != ProjectState::Active),
        project_id: project.map(|project| project.project_id),
    }))
}
