//! Our own access tokens.

use domain::{
    Error, EventId, KeyId, LoginId, OrgId, ProjectId, RealmName, Result, TenantId,
    time::{self, Time},
};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header};
use proto::auth::v1::SigningKey;
use serde::{Deserialize, Serialize};

use super::{
    Access, Basis, Credential, Named,
    standing::{Holder, Standing},
};
use crate::{
    jwt::{self, Unverified},
    model::{Realm, Roles},
    refusal::Refusal,
    signing::{Purpose, SigningKeys},
    store::Walled,
};

/// Those of the portal's tokens, for whoever else reads ours. We go by `basis` alone, and look the
/// rest up afresh.
#[derive(Serialize, Deserialize)]
struct Claims {
    iss: String,
    aud: String,
    typ: String,
    sub: String,
    jti: EventId,
    iat: i64,
    exp: i64,
    realm_name: RealmName,
    roles: Roles,
    #[serde(skip_serializing_if = "Option::is_none")]
    domain_id: Option<TenantId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    org_id: Option<OrgId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    project_id: Option<ProjectId>,
    basis: Reference,
    /// `iat` to the millisecond, so that a token from just after a logout counts.
    issued_at: Time,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reference {
    Login(LoginId),
    Key(KeyId),
    Emergency(String),
}

impl Access {
    pub(super) async fn mint(
        &self,
        db: &mut Walled,
        realm: &Realm,
        standing: &Standing,
        basis: Reference,
    ) -> Result<String> {
        let (subject, org_id, project_id) = match &standing.holder {
            Holder::Person(said) => {
                (standing.principal.actor().name, said.org_id.clone(), said.project_id.clone())
            }
            Holder::Machine(account) => {
                let project = db.project(&account.project_id).await?;
                (account.account_id.to_string(), Some(project.org_id), Some(project.project_id))
            }
            Holder::Emergency => (standing.principal.principal_id.to_string(), None, None),
        };
        // It shows the roles that we would go by, and so not those that a membership overrides.
        let named = Named { tenant_id: None, project_id: project_id.clone() };
        let (authority, _) = self.authority(db, realm, standing, &named).await?;
        let in_project = project_id.iter().filter_map(|id| authority.projects.get(id)).flatten();
        let roles: Roles = in_project.chain(&authority.roles).copied().collect();

        let now = time::now();
        let claims = Claims {
            iss: jwt::issuer(&self.tokens.base_url, &realm.name),
            aud: self.identity.audience.clone(),
            typ: "Bearer".to_owned(),
            sub: subject,
            jti: EventId::generate(),
            iat: now.timestamp(),
            exp: (now + self.tokens.access_lifetime).timestamp(),
            realm_name: realm.name.clone(),
            roles,
            domain_id: realm.tenant_id.clone(),
            org_id,
            project_id,
            basis,
            issued_at: now,
        };
        let key = self.keys.present(db.tx(), Purpose::Tokens).await?;
        let mut header = Header::new(Algorithm::RS256);
        header.kid = Some(key.key_id);
        let key = EncodingKey::from_rsa_pem(&key.bytes).map_err(Error::internal)?;
        jsonwebtoken::encode(&header, &claims, &key).map_err(Error::internal)
    }

    pub(super) async fn read_own(
        &self,
        token: &Unverified<'_>,
        realm: Realm,
    ) -> Result<Credential> {
        let keys: Vec<SigningKey> =
            SigningKeys::published(self.store.db().pool(), Purpose::Tokens).await?;
        let key = keys.iter().find(|key| key.kid == token.key_id).ok_or(Refusal::UnknownKey)?;
        let key = DecodingKey::from_rsa_components(&key.n, &key.e).map_err(Error::internal)?;
        let rules = jwt::access_validation(&self.identity.audience);
        let Claims { basis, issued_at, exp, .. } =
            jsonwebtoken::decode(token.text, &key, &rules).map_err(Refusal::from)?.claims;
        let basis = match basis {
            Reference::Login(id) => Basis::Login(id),
            Reference::Key(id) => Basis::Key(id, Some(issued_at)),
            Reference::Emergency(account) => Basis::Emergency { account, issued_at },
        };
        let expires_at = Time::from_timestamp_secs(exp).ok_or(Refusal::Expired)?;
        Ok(Credential { realm, basis, expires_at })
    }
}
