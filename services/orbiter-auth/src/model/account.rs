//! Service accounts and their keys.

use std::collections::BTreeSet;

use domain::{Error, KeyId, PrincipalId, ProjectId, Result, Role, TenantId, quoted, time::Time};
use proto::{Access, Rpc, auth::v1 as api};

use super::{Roles, Secret};

#[derive(Clone, Debug, PartialEq, Eq, sqlx::FromRow)]
pub struct ServiceAccount {
    pub account_id: PrincipalId,
    pub tenant_id: TenantId,
    pub project_id: ProjectId,
    pub name: String,
    #[sqlx(json)]
    pub roles: Roles,
    #[sqlx(json)]
    pub routes: BTreeSet<String>,
    pub disabled: bool,
    pub created_at: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, sqlx::FromRow)]
pub struct Key {
    pub key_id: KeyId,
    pub tenant_id: TenantId,
    pub account_id: PrincipalId,
    pub kind: KeyKind,
    pub lifetime_seconds: i64,
    pub created_at: Time,
    pub expires_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "SCREAMING_SNAKE_CASE")]
pub enum KeyKind {
    ClientSecret,
    ApiKey,
}

/// Reads the `routes` of a request. Each must be one that a machine with these roles could call.
pub fn allowlist<'a>(
    contract: &[Rpc],
    routes: impl IntoIterator<Item = &'a String>,
    roles: &Roles,
) -> Result<BTreeSet<String>> {
    let check = |(index, text): (usize, &String)| {
        let refused = |problem: &str| {
            Error::invalid(&format!("routes[{index}]"), format!("{} {problem}", quoted(text)))
        };
        let (method, path) = text.trim().split_once(char::is_whitespace).unwrap_or_default();
        let route = format!("{} {}", method.to_ascii_uppercase(), path.trim());
        match contract.iter().find(|rpc| rpc.route().as_ref() == Some(&route)).map(|it| it.access) {
            Some(Access::User(permission)) if permission.is_sensitive() => {
                Err(refused("is only for people"))
            }
            Some(Access::User(permission)) if !roles.iter().any(|it| it.grants(permission)) => {
                Err(refused(&format!("needs {permission}, which none of the roles grants")))
            }
            Some(Access::User(_)) => Ok(route),
            Some(Access::Public | Access::Background) => Err(refused("needs no token")),
            None => Err(refused(
                "is not a route; write it as /openapi.json does, such as \
                 \"GET /api/baremetal-manager/{node_id}/status\"",
            )),
        }
    };
    let allowlist: BTreeSet<_> =
        routes.into_iter().enumerate().map(check).collect::<Result<_>>()?;
    if allowlist.is_empty() {
        return Err(Error::invalid("routes", "must not be empty"));
    }
    Ok(allowlist)
}

impl Key {
    /// The one reply that holds the secret.
    pub fn with_secret(self, secret: Secret) -> api::NewKey {
        let api::Key { key_id, account_id, kind, created_at, expires_at } = self.into();
        api::NewKey { key_id, account_id, kind, created_at, expires_at, secret: secret.reveal() }
    }
}

impl From<Key> for api::Key {
    fn from(key: Key) -> Self {
        let kind = match key.kind {
            KeyKind::ClientSecret => api::KeyKind::ClientSecret,
            KeyKind::ApiKey => api::KeyKind::ApiKey,
        };
        Self {
            key_id: key.key_id.into(),
            account_id: key.account_id.into(),
            kind: kind.into(),
            created_at: Some(proto::time::encode(key.created_at)),
            expires_at: Some(proto::time::encode(key.expires_at)),
        }
    }
}

impl From<ServiceAccount> for api::ServiceAccount {
    fn from(account: ServiceAccount) -> Self {
        Self {
            account_id: account.account_id.into(),
            tenant_id: account.tenant_id.into(),
            project_id: account.project_id.into(),
            name: account.name,
            roles: account.roles.iter().map(Role::to_string).collect(),
            routes: account.routes.into_iter().collect(),
            disabled: account.disabled,
            created_at: Some(proto::time::encode(account.created_at)),
        }
    }
}
