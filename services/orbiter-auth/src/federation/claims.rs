//! From a verified token's claims to what they assert.

use chrono::TimeDelta;
use domain::{
    ProviderName, Reach, Role,
    time::{self, Time},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    config::{Provider, SecondFactor},
    model::{Assertion, Realm, Roles, Subject},
    refusal::Refusal,
};

const LOGOUT_EVENT: &str = "http://schemas.openid.net/event/backchannel-logout";
/// How far from the present a logout token's `iat` may lie.
const LOGOUT_WINDOW: TimeDelta = TimeDelta::minutes(10);
/// A login from further in the future would outlast a logout.
const MAX_CLOCK_LEAD: TimeDelta = TimeDelta::minutes(1);
const MAX_SESSION_BYTES: usize = 255;
/// In Unix seconds. Later times are as good as never, and would not fit everywhere.
const YEAR_3000: f64 = 32_503_680_000.0;

/// The holder of a valid access token.
#[derive(Clone, Debug, PartialEq)]
pub struct Person {
    pub realm: Realm,
    pub subject: String,
    pub assertion: Assertion,
    pub expires_at: Time,
}

/// A provider's word that one session, or all of a person's, has ended.
#[derive(Clone, Debug)]
pub struct Logout {
    pub realm: Realm,
    pub provider: ProviderName,
    pub subject: Option<String>,
    pub session_id: Option<String>,
    pub at: Time,
}

/// Read claim by claim, so that a refusal can name the one at fault.
pub(super) struct Claims {
    header_type: Option<String>,
    payload: Value,
}

impl Claims {
    pub(super) fn new(header_type: Option<String>, payload: Value) -> Self {
        Self { header_type, payload }
    }

    pub(super) fn into_person(self, provider: &Provider, realm: Realm) -> Result<Person, Refusal> {
        if !self.is_access_token() {
            return Err(Refusal::WrongType);
        }
        let subject = self.subject(provider)?.ok_or_else(|| missing("sub"))?;
        if self.get::<String>("realm_name")?.is_some_and(|name| name != realm.name.as_str()) {
            return Err(Refusal::ForeignRealm);
        }
        let tenant_id = self.get("domain_id")?;
        match (&realm.tenant_id, &tenant_id) {
            (Some(_), None) => return Err(missing("domain_id")),
            (Some(bound), Some(claimed)) if bound != claimed => return Err(Refusal::ForeignTenant),
            _ => {}
        }
        // A refreshed token has a new `iat`, so only `auth_time` shows how old the login is.
        let logged_in_at = [self.time("auth_time")?, self.time("iat")?].into_iter().flatten().min();
        if logged_in_at.is_some_and(|at| at > time::now() + MAX_CLOCK_LEAD) {
            return Err(Refusal::Premature);
        }
        let roles = self.roles(&provider.audience, realm.tenant_id.is_none())?;
        // Anyone else's token may use the claim for something else.
        let site_provider =
            if roles.contains(&Role::ProviderAdmin) { self.get("provider")? } else { None };
        let assertion = Assertion {
            provider: provider.people().clone(),
            roles,
            site_provider,
            tenant_id,
            org_id: self.get("org_id")?,
            project_id: self.get("project_id")?,
            session_id: self.session_id()?,
            logged_in_at,
            mfa_until: logged_in_at
                .filter(|_| self.shows(&provider.second_factor))
                .map(|at| at.min(time::now()) + provider.second_factor.max_age),
        };
        let expires_at = self.time("exp")?.ok_or_else(|| missing("exp"))?;
        Ok(Person { realm, subject, assertion, expires_at })
    }

    pub(super) fn into_logout(self, provider: &Provider, realm: Realm) -> Result<Logout, Refusal> {
        let (subject, session_id) = (self.subject(provider)?, self.session_id()?);
        let at = self.time("iat")?.filter(|&at| (time::now() - at).abs() <= LOGOUT_WINDOW);
        // An ID token has a nonce, and must not pass for one of these.
        let is_logout = self.payload["events"][LOGOUT_EVENT].is_object()
            && self.payload.get("nonce").is_none()
            && (subject.is_some() || session_id.is_some());
        let at = at.filter(|_| is_logout).ok_or(Refusal::NoLogout)?;
        Ok(Logout { realm, provider: provider.people().clone(), subject, session_id, at })
    }

    /// Keycloak says so in the payload, and RFC 9068 in the header.
    fn is_access_token(&self) -> bool {
        let standard = |typ: &str| {
            ["at+jwt", "application/at+jwt"].iter().any(|it| it.eq_ignore_ascii_case(typ))
        };
        match self.payload.get("typ") {
            Some(typ) => typ == "Bearer",
            None => self.header_type.as_deref().is_some_and(standard),
        }
    }

    fn subject(&self, provider: &Provider) -> Result<Option<String>, Refusal> {
        match self.get::<String>("sub")? {
            Some(name) if Subject::person(&provider.name, &name).is_err() => Err(missing("sub")),
            subject => Ok(subject),
        }
    }

    fn session_id(&self) -> Result<Option<String>, Refusal> {
        match self.get::<String>("sid")? {
            Some(id) if id.len() > MAX_SESSION_BYTES || id.contains(char::is_control) => {
                Err(malformed("sid"))
            }
            id => Ok(id),
        }
    }

    /// A tenant administers its own realm and can put any role in a token. So the platform's roles
    /// count only in the platform's realm, and the tenants' roles only outside it.
    fn roles(&self, client: &str, from_platform: bool) -> Result<Roles, Refusal> {
        let mut roles = Roles::new();
        for (name, holder) in [
            ("roles", &self.payload),
            ("realm_access", &self.payload["realm_access"]),
            // Another client's roles mean something to that client alone.
            ("resource_access", &self.payload["resource_access"][client]),
        ] {
            let names: Vec<String> = read(&holder["roles"], name)?.unwrap_or_default();
            roles.extend(names.iter().filter_map(|name| name.parse::<Role>().ok()));
        }
        roles.retain(|role| (role.reach() == Reach::Platform) == from_platform);
        Ok(roles)
    }

    fn shows(&self, factor: &SecondFactor) -> bool {
        let (acr, amr) = (&self.payload["acr"], self.payload["amr"].as_array());
        factor.acr.iter().any(|level| acr == level)
            || factor
                .amr
                .iter()
                .any(|method| amr.is_some_and(|used| used.iter().any(|it| it == method)))
    }

    fn time(&self, name: &str) -> Result<Option<Time>, Refusal> {
        // JWT allows fractions of a second.
        let instant = |seconds: f64| {
            let seconds = seconds.clamp(0.0, YEAR_3000);
            Time::from_timestamp_millis((seconds * 1000.0) as i64).ok_or_else(|| malformed(name))
        };
        self.get(name)?.map(instant).transpose()
    }

    fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Refusal> {
        read(&self.payload[name], name)
    }
}

/// Null and the empty string count as absent: a mapper writes them for an unset attribute.
fn read<T: DeserializeOwned>(value: &Value, name: &str) -> Result<Option<T>, Refusal> {
    if value == "" { Ok(None) } else { Option::deserialize(value).map_err(|_| malformed(name)) }
}

fn missing(name: &str) -> Refusal {
    Refusal::MissingClaim(name.into())
}

fn malformed(name: &str) -> Refusal {
    Refusal::MalformedClaim(name.into())
}
