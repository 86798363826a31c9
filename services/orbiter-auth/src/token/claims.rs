//! From a verified token's claims to what its holder may do.

use domain::{Authority, Owner, ProjectId, RealmName, Role, Scope, TenantId};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::Refusal;

/// OpenID Connect's own limit.
const MAX_SUBJECT_BYTES: usize = 255;

/// The holder of a valid token.
#[derive(Clone, Debug, PartialEq)]
pub struct Caller {
    pub principal: String,
    pub authority: Authority,
    /// The project that the token itself names.
    pub project: Option<Owner>,
    /// Unix seconds.
    pub expires_at: i64,
}

impl Caller {
    /// The tenants that the caller belongs to. Being in the platform's realm gives none by itself.
    pub fn scope(&self) -> Option<Scope> {
        let operator = self.authority.roles.contains(&Role::PlatformSuperAdmin);
        self.authority.tenant_id.clone().map(Scope::Tenant).or(operator.then_some(Scope::Platform))
    }
}

pub(super) struct Claims {
    subject: String,
    expires_at: i64,
    realm_name: Option<String>,
    roles: Vec<String>,
    tenant_id: Option<TenantId>,
    project_id: Option<ProjectId>,
}

impl Claims {
    /// Reads claim by claim, so that a refusal can name the one at fault.
    pub(super) fn read(mut payload: Map<String, Value>) -> Result<Self, Refusal> {
        if payload.get("typ").is_none_or(|typ| typ != "Bearer") {
            return Err(Refusal::WrongType);
        }
        let subject = take(&mut payload, "sub")?
            .filter(|sub: &String| {
                sub.len() <= MAX_SUBJECT_BYTES && !sub.contains(char::is_control)
            })
            .ok_or_else(|| Refusal::MissingClaim("sub".into()))?;
        // JWT allows fractions of a second.
        let exp: f64 =
            take(&mut payload, "exp")?.ok_or_else(|| Refusal::MissingClaim("exp".into()))?;
        Ok(Self {
            subject,
            expires_at: exp as i64,
            realm_name: take(&mut payload, "realm_name")?,
            roles: take(&mut payload, "roles")?.unwrap_or_default(),
            tenant_id: take(&mut payload, "domain_id")?,
            project_id: take(&mut payload, "project_id")?,
        })
    }

    /// `bound` is the tenant of the issuer's realm, and `None` for the platform's realm.
    pub(super) fn into_caller(
        self,
        realm: &RealmName,
        bound: Option<TenantId>,
    ) -> Result<Caller, Refusal> {
        if self.realm_name.is_some_and(|name| name != realm.as_str()) {
            return Err(Refusal::ForeignRealm);
        }
        match (&bound, &self.tenant_id) {
            (Some(_), None) => return Err(Refusal::MissingClaim("domain_id".into())),
            (Some(bound), Some(claimed)) if bound != claimed => return Err(Refusal::ForeignTenant),
            _ => {}
        }
        let authority = Authority {
            roles: roles(&self.roles, bound.is_none()),
            project_id: self.project_id.clone().filter(|_| bound.is_some()),
            tenant_id: bound,
        };
        let project = (self.tenant_id.zip(self.project_id))
            .map(|(tenant_id, project_id)| Owner { tenant_id, project_id });
        // No realm's name holds a slash, so callers of two realms never collide.
        let principal = format!("{realm}/{}", self.subject);
        Ok(Caller { principal, authority, project, expires_at: self.expires_at })
    }
}

/// A tenant administers its own realm and can put any role in a token. So the platform's role
/// counts only in the platform's realm, and the tenants' roles only outside it.
fn roles(names: &[String], from_platform: bool) -> Vec<Role> {
    let mut roles = Vec::new();
    for role in names.iter().filter_map(|name| name.parse().ok()) {
        if (role == Role::PlatformSuperAdmin) == from_platform && !roles.contains(&role) {
            roles.push(role);
        }
    }
    roles
}

/// Null and the empty string count as absent: a mapper writes them for an unset attribute.
fn take<T: DeserializeOwned>(
    payload: &mut Map<String, Value>,
    name: &str,
) -> Result<Option<T>, Refusal> {
    let value = payload.remove(name).filter(|value| value != "").unwrap_or_default();
    serde_json::from_value(value).map_err(|_| Refusal::MalformedClaim(name.into()))
}
