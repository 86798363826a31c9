use domain::{Actor, Error, PrincipalId, ProviderName, Result, TenantId, time::Time};
use proto::auth::v1 as api;

/// Anyone who can call.
#[derive(Clone, Debug, PartialEq, Eq, sqlx::FromRow)]
pub struct Principal {
    pub principal_id: PrincipalId,
    pub tenant_id: Option<TenantId>,
    pub kind: PrincipalKind,
    pub provider: String,
    pub subject: Option<String>,
    pub disabled: bool,
    /// Only the platform can enable it again.
    pub locked: bool,
    /// One of its tokens has claimed the role Tenant Super Administrator.
    pub seen_as_owner: bool,
    /// No login from before this counts.
    pub logged_out_at: Option<Time>,
    pub created_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "SCREAMING_SNAKE_CASE")]
pub enum PrincipalKind {
    Person,
    ServiceAccount,
    Emergency,
}

/// How a principal is known within its tenant. Two providers may use one name for different people.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub kind: PrincipalKind,
    pub provider: &'a str,
    pub name: &'a str,
}

impl<'a> Subject<'a> {
    /// OpenID Connect's own limit.
    const MAX_BYTES: usize = 255;

    pub fn person(provider: &'a ProviderName, name: &'a str) -> Result<Self> {
        if name.trim().is_empty() || name.len() > Self::MAX_BYTES || name.contains(char::is_control)
        {
            let allowed = format!("must be 1 to {} bytes of printable text", Self::MAX_BYTES);
            return Err(Error::invalid("subject", allowed));
        }
        Ok(Self { kind: PrincipalKind::Person, provider: provider.as_str(), name })
    }

    pub fn emergency(name: &'a str) -> Self {
        Self { kind: PrincipalKind::Emergency, provider: "", name }
    }
}

impl Principal {
    pub fn actor(&self) -> Actor {
        Actor {
            id: self.principal_id.clone(),
            name: self.subject.clone().unwrap_or_default(),
            emergency: self.kind == PrincipalKind::Emergency,
        }
    }
}

impl From<Principal> for api::Principal {
    fn from(principal: Principal) -> Self {
        let kind = match principal.kind {
            PrincipalKind::Person => api::PrincipalKind::Person,
            PrincipalKind::ServiceAccount => api::PrincipalKind::ServiceAccount,
            PrincipalKind::Emergency => api::PrincipalKind::Emergency,
        };
        Self {
            principal_id: principal.principal_id.into(),
            tenant_id: principal.tenant_id.map(String::from).unwrap_or_default(),
            kind: kind.into(),
            provider: principal.provider,
            subject: principal.subject.unwrap_or_default(),
            disabled: principal.disabled,
            logged_out_at: principal.logged_out_at.map(proto::time::encode),
            created_at: Some(proto::time::encode(principal.created_at)),
        }
    }
}
