//! The one error that crosses a service's boundary.

use std::{
    collections::HashMap, error::Error as StdError, fmt, str::FromStr, sync::Arc, time::Duration,
};

use tonic::Status;
use tonic_types::{ErrorDetails, StatusExt};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in the API's own words.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantArray,
)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    InvalidArgument,
    TooLarge,
    Unauthenticated,
    Forbidden,
    NotFound,
    Conflict,
    NoCapacity,
    IdempotencyKeyReused,
    InProgress,
    QuotaExceeded,
    RateLimited,
    Unavailable,
    Internal,
}

impl Code {
    pub fn http_status(self) -> u16 {
        match self {
            Self::InvalidArgument => 400,
            Self::Unauthenticated => 401,
            Self::Forbidden => 403,
            Self::NotFound => 404,
            Self::Conflict | Self::NoCapacity | Self::IdempotencyKeyReused | Self::InProgress => {
                409
            }
            Self::TooLarge => 413,
            Self::QuotaExceeded => 422,
            Self::RateLimited => 429,
            Self::Internal => 500,
            Self::Unavailable => 503,
        }
    }

    fn grpc(self) -> tonic::Code {
        match self {
            Self::InvalidArgument => tonic::Code::InvalidArgument,
            Self::TooLarge => tonic::Code::OutOfRange,
            Self::Unauthenticated => tonic::Code::Unauthenticated,
            Self::Forbidden => tonic::Code::PermissionDenied,
            Self::NotFound => tonic::Code::NotFound,
            Self::Conflict | Self::IdempotencyKeyReused => tonic::Code::FailedPrecondition,
            Self::InProgress => tonic::Code::Aborted,
            Self::NoCapacity | Self::QuotaExceeded | Self::RateLimited => {
                tonic::Code::ResourceExhausted
            }
            Self::Unavailable => tonic::Code::Unavailable,
            Self::Internal => tonic::Code::Internal,
        }
    }
}

/// A code and a sentence for the caller. The cause behind them is logged, and never sent.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Error {
    pub code: Code,
    pub detail: String,
    pub quota: Option<Box<QuotaBreach>>,
    /// A pause that whoever refused has asked for.
    pub retry_after: Option<Duration>,
    /// A finer word than the code, for a program to act on.
    pub reason: Option<Box<str>>,
    #[source]
    cause: Option<Arc<dyn StdError + Send + Sync>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuotaBreach {
    pub resource: String,
    pub limit: i64,
    pub used: i64,
    pub requested: i64,
}

type Cause = Box<dyn StdError + Send + Sync>;

impl Error {
    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        let detail = detail.into();
        Self { code, detail, quota: None, retry_after: None, reason: None, cause: None }
    }

    /// `problem` says what is wrong with the field and what is allowed.
    pub fn invalid(field: &str, problem: impl fmt::Display) -> Self {
        Self::new(Code::InvalidArgument, format!("{field}: {problem}"))
    }

    pub fn forbidden(detail: impl Into<String>) -> Self {
        Self::new(Code::Forbidden, detail)
    }

    pub fn not_found(kind: &str, id: impl fmt::Display) -> Self {
        Self::new(Code::NotFound, format!("{kind} {id} was not found"))
    }

    pub fn conflict(detail: impl Into<String>) -> Self {
        Self::new(Code::Conflict, detail)
    }

    pub fn unavailable(detail: impl Into<String>) -> Self {
        Self::new(Code::Unavailable, detail)
    }

    /// A fault of ours, of which the caller learns nothing more.
    pub fn internal(cause: impl Into<Cause>) -> Self {
        Self::new(Code::Internal, "an internal error occurred").caused_by(cause)
    }

    pub fn quota_exceeded(breach: QuotaBreach) -> Self {
        let QuotaBreach { resource, limit, used, requested } = &breach;
        let detail = format!(
            "the {resource} quota is {limit}: {used} in use, and {requested} more requested"
        );
        Self { quota: Some(Box::new(breach)), ..Self::new(Code::QuotaExceeded, detail) }
    }

    #[must_use]
    pub fn caused_by(self, cause: impl Into<Cause>) -> Self {
        Self { cause: Some(cause.into().into()), ..self }
    }

    #[must_use]
    pub fn retry_after(self, pause: Duration) -> Self {
        Self { retry_after: Some(pause.min(Duration::from_hours(1))), ..self }
    }

    #[must_use]
    pub fn because(self, reason: &str) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }

    /// Whether the same request may succeed later with nothing else changed.
    pub fn is_transient(&self) -> bool {
        matches!(
            self.code,
            Code::Unavailable | Code::RateLimited | Code::InProgress | Code::Internal
        )
    }
}

/// Parses a request's field, naming it if that fails.
pub fn parse<T: FromStr<Err: fmt::Display>>(field: &str, text: &str) -> Result<T> {
    text.parse().map_err(|problem| Error::invalid(field, problem))
}

/// Parses a field that may be left empty.
pub fn parse_optional<T: FromStr<Err: fmt::Display>>(field: &str, text: &str) -> Result<Option<T>> {
    (!text.is_empty()).then(|| parse(field, text)).transpose()
}

/// A caller's text as it may appear in a message: quoted, escaped and short.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// An error and all its causes on one line, for a log.
pub fn chain(error: &(dyn StdError + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

const DOMAIN: &str = "gpuaas";

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        // The cause ends here, so this is the last chance to log it.
        match error.code {
            Code::Internal => tracing::error!(error = chain(&error), "a call failed"),
            _ if error.cause.is_some() => tracing::warn!(error = chain(&error), "a call failed"),
            _ => {}
        }
        let mut metadata = error.quota.map_or_else(HashMap::new, |breach| {
            HashMap::from([
                ("resource".to_owned(), breach.resource),
                ("limit".to_owned(), breach.limit.to_string()),
                ("used".to_owned(), breach.used.to_string()),
                ("requested".to_owned(), breach.requested.to_string()),
            ])
        });
        metadata.extend(error.reason.map(|reason| ("reason".to_owned(), reason.into())));
        let details = ErrorDetails::with_error_info(error.code.to_string(), DOMAIN, metadata);
        Self::with_error_details(error.code.grpc(), error.detail, details)
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let ours = status.get_details_error_info().filter(|info| info.domain == DOMAIN);
        if let Some(info) = ours
            && let Ok(code) = info.reason.parse()
        {
            let quota = breach(&info.metadata).map(Box::new);
            let reason = info.metadata.get("reason").map(|reason| reason.as_str().into());
            return Self { quota, reason, ..Self::new(code, status.message()) };
        }
        // No handler of ours made this status, so it comes from the transport.
        match status.code() {
            tonic::Code::Unimplemented | tonic::Code::OutOfRange => Self::internal(status),
            _ => Self::unavailable("a service did not answer; try again").caused_by(status),
        }
    }
}

fn breach(metadata: &HashMap<String, String>) -> Option<QuotaBreach> {
    let number = |key: &str| metadata.get(key)?.parse().ok();
    Some(QuotaBreach {
        resource: metadata.get("resource")?.clone(),
        limit: number("limit")?,
        used: number("used")?,
        requested: number("requested")?,
    })
}
