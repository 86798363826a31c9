//! Why a command failed, what to do next, and the exit code that says so.

use std::{fmt::Display, process::ExitCode};

use client::oidc;
use domain::{Code, CorrelationId};
use mesh::retry::Failure as _;

use crate::output::{self, Tone};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Failed = 1,
    BadInput = 2,
    NotFound = 3,
    Denied = 4,
    Conflict = 5,
    Exhausted = 6,
    Unavailable = 7,
    TimedOut = 8,
    Unconfirmed = 9,
}

/// A failure that the command line itself has found.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Failure {
    exit: Exit,
    cause: String,
    next: Option<String>,
}

/// A shell on a node has ended with this code, and has said for itself why.
#[derive(Debug, thiserror::Error)]
#[error("the shell ended with {0}")]
pub struct ShellExit(pub u8);

impl Exit {
    pub fn because(self, cause: impl Display) -> Failure {
        Failure { exit: self, cause: format!("{cause:#}"), next: None }
    }
}

impl Failure {
    pub fn next(self, step: impl Into<String>) -> Self {
        Self { next: Some(step.into()), ..self }
    }
}

/// Prints an error. `correlation` is what the command's requests carried, if it made any.
pub fn report(error: &anyhow::Error, correlation: Option<&CorrelationId>) -> ExitCode {
    if let Some(&ShellExit(code)) = error.downcast_ref() {
        return ExitCode::from(code);
    }
    let api = error.chain().find_map(|it| it.downcast_ref::<client::Error>());
    let (exit, next) = if let Some(own) = error.chain().find_map(|it| it.downcast_ref::<Failure>())
    {
        (own.exit, own.next.clone())
    } else if let Some(error) = error.chain().find_map(|it| it.downcast_ref()) {
        of_provider(error)
    } else {
        api.map_or((Exit::Failed, None), of_api)
    };

    output::tell(Tone::Bad, "error:", causes(error));
    if let Some(next) = next {
        output::tell(Tone::Strong, " next:", next);
    }
    let quoted = api.and_then(client::Error::problem).map(|problem| &*problem.correlation_id);
    let is_traceable = api.is_some() || matches!(exit, Exit::Failed | Exit::TimedOut);
    if let Some(id) = quoted.or(correlation.map(CorrelationId::as_str).filter(|_| is_traceable)) {
        output::tell(Tone::Faint, "correlation id:", id);
    }
    ExitCode::from(exit as u8)
}

/// Without the layers of the HTTP stack, which only repeat that a request failed.
pub fn causes(error: &anyhow::Error) -> String {
    let mut causes = Vec::new();
    for cause in error.chain() {
        match cause.downcast_ref() {
            Some(client::Error::Problem(problem)) => {
                causes.push(format!("{} ({})", problem.detail, problem.code));
            }
            Some(client::Error::Transport(failure)) => {
                let origin = failure.url().map(|url| url.origin().ascii_serialization());
                causes.push(format!("no answer from {}", origin.as_deref().unwrap_or("the API")));
                causes.push(error.root_cause().to_string());
                break;
            }
            _ => causes.push(cause.to_string()),
        }
    }
    causes.join(": ")
}

fn of_api(error: &client::Error) -> (Exit, Option<String>) {
    let (exit, next) = match error.class() {
        Code::InvalidArgument | Code::TooLarge => {
            (Exit::BadInput, "correct that value; --help has examples")
        }
        Code::Unauthenticated => (Exit::Denied, "log in again with `gpuaas login`"),
        Code::Forbidden => {
            (Exit::Denied, "see your roles with `gpuaas whoami`, and check --tenant and --project")
        }
        Code::NotFound => (Exit::NotFound, "check the id, and whether it is yours to see"),
        Code::Conflict | Code::IdempotencyKeyReused => {
            (Exit::Conflict, "change what stands in the way, and try again")
        }
        Code::InProgress => (Exit::Conflict, "try again in a moment"),
        Code::QuotaExceeded => {
            (Exit::Exhausted, "see `gpuaas quota show`, then release something or ask for more")
        }
        Code::NoCapacity => (Exit::Exhausted, "see what is free with `gpuaas node flavors`"),
        Code::RateLimited => (Exit::Unavailable, "send fewer requests, and try again"),
        Code::Unavailable => (
            Exit::Unavailable,
            "check the address and try again; a change may have been made, so look first",
        ),
        Code::Internal => (Exit::Failed, "give the correlation id to the site's operator"),
    };
    (exit, Some(next.to_owned()))
}

fn of_provider(error: &oidc::Error) -> (Exit, Option<String>) {
    let (exit, next) = match error {
        oidc::Error::Refused { .. } => (Exit::Denied, "log in again with `gpuaas login`"),
        oidc::Error::Transport(_) | oidc::Error::Status(500..) => {
            (Exit::Unavailable, "check the issuer's address, and try again")
        }
        _ => (Exit::BadInput, "check --issuer"),
    };
    (exit, Some(next.to_owned()))
}
