//! Why a caller was not recognised, which only the audit log is told.

use domain::{Actor, Code, Error, Service, TenantId};
use jsonwebtoken::errors::ErrorKind;
use mesh::audit::Trail;
use proto::auth::v1::{AuditEntry, AuditKind};

/// The same for every cause, so that a forger learns nothing from it.
const NOT_ACCEPTED: &str =
    "the credentials were not accepted; the audit log says why under this correlation id";

/// What has come to light about a caller so far, for the record of its success or failure.
#[derive(Debug, Default)]
pub struct Attempt {
    pub tenant_id: Option<TenantId>,
    pub actor: Option<Actor>,
    pub source_address: String,
}

impl Attempt {
    pub fn coming_from(source_address: &str) -> Self {
        Self { source_address: source_address.to_owned(), ..Self::default() }
    }

    pub(crate) fn entry(&self, kind: AuditKind, action: &str) -> AuditEntry {
        let mut entry = mesh::audit::entry(Service::OrbiterAuth, kind, action);
        entry.tenant_id = self.tenant_id.as_ref().map(TenantId::to_string).unwrap_or_default();
        entry.source_address.clone_from(&self.source_address);
        if let Some(Actor { id, name, emergency }) = self.actor.clone() {
            (entry.actor_id, entry.actor_name, entry.emergency) = (id.into(), name, emergency);
            entry.actor_tenant_id.clone_from(&entry.tenant_id);
        }
        entry
    }

    /// Records a refusal with its cause, and returns what the caller may know of it. `reason` is
    /// OAuth's word for it. Other errors pass unchanged.
    pub(crate) fn conceal(&self, trail: &Trail, action: &str, error: Error, reason: &str) -> Error {
        let told = match error.code {
            Code::Unauthenticated => Error::new(error.code, NOT_ACCEPTED),
            // The token is genuine, so its holder is no forger.
            Code::Forbidden => error.clone(),
            _ => return error,
        };
        let entry = self.entry(AuditKind::Login, action);
        trail.note(&AuditEntry { result: error.code.to_string(), reason: error.detail, ..entry });
        told.because(reason)
    }
}

/// Why a token is not accepted. No variant holds any of the token's own text.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("is not a well-formed JWT signed with RS256")]
    Malformed,
    #[error("is not signed with RS256")]
    WrongAlgorithm,
    #[error("comes from an untrusted issuer")]
    UntrustedIssuer,
    #[error("has a signature by an unknown key")]
    UnknownKey,
    #[error("has a bad signature")]
    BadSignature,
    #[error("has expired")]
    Expired,
    #[error("is not valid yet")]
    Premature,
    #[error("has the wrong audience")]
    WrongAudience,
    #[error("is not an access token: its typ must be Bearer")]
    WrongType,
    #[error("lacks a valid {0} claim")]
    MissingClaim(String),
    #[error("has a malformed {0} claim")]
    MalformedClaim(String),
    #[error("has a realm_name other than its issuer's realm")]
    ForeignRealm,
    #[error("has a domain_id other than its realm's tenant")]
    ForeignTenant,
    #[error("is from another realm than the route's")]
    WrongRealm,
    #[error("is not a recent logout token that names a subject or a session")]
    NoLogout,
    #[error("is no key or secret that we know")]
    UnknownSecret,
    #[error("is, or rests on, a key that has expired or was revoked")]
    EndedKey,
    #[error("is from a login that has ended")]
    EndedLogin,
    #[error("was used before, so its whole family is revoked")]
    Reused,
    #[error("belongs to a disabled principal")]
    Disabled,
    #[error("belongs to a deleted tenant")]
    DeletedTenant,
    #[error("is for emergencies, and the identity provider is answering")]
    NoEmergency,
}

impl From<jsonwebtoken::errors::Error> for Refusal {
    fn from(error: jsonwebtoken::errors::Error) -> Self {
        match error.into_kind() {
            ErrorKind::InvalidSignature => Self::BadSignature,
            ErrorKind::ExpiredSignature => Self::Expired,
            ErrorKind::ImmatureSignature => Self::Premature,
            ErrorKind::InvalidAudience => Self::WrongAudience,
            ErrorKind::MissingRequiredClaim(name) => Self::MissingClaim(name),
            ErrorKind::InvalidClaimFormat(name) => Self::MalformedClaim(name),
            _ => Self::Malformed,
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::new(Code::Unauthenticated, format!("the token {refusal}"))
    }
}

impl From<Refusal> for store::Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal.into())
    }
}
