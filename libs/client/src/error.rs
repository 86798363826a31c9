use std::time::Duration;

use domain::Code;
use mesh::retry::Failure;
use serde::Deserialize;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The API answered, and refused.
    #[error(transparent)]
    Problem(Box<Problem>),
    /// Something in front of the API answered, such as a load balancer.
    #[error("the server answered {status} without a problem document")]
    Status { status: u16, retry_after: Option<Duration> },
    /// A circuit breaker is open, so the request was not sent.
    #[error(transparent)]
    Paused(#[from] domain::Error),
    #[error("cannot get a token")]
    Token(#[source] Box<dyn std::error::Error + Send + Sync>),
    #[error("the request did not complete")]
    Transport(#[from] reqwest::Error),
    #[error("the terminal's connection broke")]
    Socket(#[source] Box<tokio_tungstenite::tungstenite::Error>),
    #[error("the reply is not the expected message")]
    Reply(#[source] domain::Error),
    /// The message has no route, lacks a path parameter, or has another type of reply.
    #[error("cannot send the request: {0}")]
    Request(String),
    #[error("{0:?} is not an https URL")]
    Address(String),
    #[error("the certificates or the key are unusable")]
    Tls(#[source] reqwest::Error),
}

impl Error {
    pub fn problem(&self) -> Option<&Problem> {
        match self {
            Self::Problem(problem) => Some(problem),
            _ => None,
        }
    }

    /// The code of a refusal, if it is one that this client knows.
    pub fn code(&self) -> Option<Code> {
        self.problem()?.code.parse().ok()
    }
}

impl Failure for Error {
    fn class(&self) -> Code {
        match self {
            Self::Problem(problem) => self.code().unwrap_or_else(|| class_of(problem.status)),
            Self::Status { status, .. } => class_of(*status),
            Self::Transport(error) if !error.is_builder() => Code::Unavailable,
            Self::Paused(_) | Self::Socket(_) => Code::Unavailable,
            Self::Token(_) => Code::Unauthenticated,
            _ => Code::InvalidArgument,
        }
    }

    fn asked_pause(&self) -> Option<Duration> {
        match self {
            Self::Problem(problem) => problem.retry_after,
            Self::Status { retry_after, .. } => *retry_after,
            Self::Paused(open) => open.retry_after,
            _ => None,
        }
    }
}

fn class_of(status: u16) -> Code {
    match status {
        401 => Code::Unauthenticated,
        429 => Code::RateLimited,
        503 => Code::Unavailable,
        500.. => Code::Internal,
        _ => Code::InvalidArgument,
    }
}

/// An RFC 9457 problem document.
#[derive(Clone, Debug, Deserialize, thiserror::Error)]
#[error("{status} {code}: {detail}")]
pub struct Problem {
    pub status: u16,
    pub code: String,
    pub detail: String,
    pub correlation_id: String,
    #[serde(flatten)]
    pub quota: Option<Quota>,
    /// From the `Retry-After` header.
    #[serde(skip)]
    pub retry_after: Option<Duration>,
}

/// The limit that a request would have passed.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Quota {
    pub resource: String,
    pub limit: i64,
    pub used: i64,
    pub requested: i64,
}
