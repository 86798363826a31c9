use domain::{Code, Error};
use jsonwebtoken::errors::ErrorKind;

/// Why a token is not accepted. No variant holds any of the token's own text.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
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
