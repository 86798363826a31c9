//! Why a page cannot be shown or a form was refused, and what the person can do about it.

use axum::http::StatusCode;
use client::oidc;
use domain::{Code, Permission};
use maud::{Markup, html};

pub type Result<T, E = Trouble> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error("You are not logged in.")]
    LoggedOut,
    #[error("The form did not come from this login's own page.")]
    Forged,
    #[error("None of your roles grants {0} here.")]
    Lacks(Permission),
    #[error("There is no such page.")]
    NotFound,
    #[error("{0}")]
    Input(String),
    #[error(transparent)]
    Api(#[from] client::Error),
    #[error(transparent)]
    Provider(#[from] oidc::Error),
    #[error(transparent)]
    Own(#[from] domain::Error),
}

impl Trouble {
    pub fn status(&self) -> StatusCode {
        let known = |status: u16| StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
        match self {
            Self::LoggedOut => StatusCode::UNAUTHORIZED,
            Self::Forged | Self::Lacks(_) => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::Input(_)
            | Self::Api(client::Error::Request(_))
            | Self::Provider(oidc::Error::Refused { .. }) => StatusCode::BAD_REQUEST,
            Self::Api(client::Error::Problem(problem)) => known(problem.status),
            Self::Api(_) | Self::Provider(_) => StatusCode::BAD_GATEWAY,
            Self::Own(_) => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    pub fn code(&self) -> Option<Code> {
        if let Self::Api(error) = self { error.code() } else { None }
    }

    fn problem(&self) -> Option<&client::Problem> {
        if let Self::Api(error) = self { error.problem() } else { None }
    }

    pub fn cause(&self) -> String {
        match (self, self.problem()) {
            (_, Some(problem)) => problem.detail.clone(),
            (Self::Api(client::Error::Transport(_)), _) => "The API cannot be reached.".into(),
            _ => self.to_string(),
        }
    }

    pub fn title(&self) -> &'static str {
        match (self.code(), self.status().as_u16()) {
            (Some(Code::QuotaExceeded), _) => "Over quota",
            (Some(Code::NoCapacity), _) => "Not enough capacity",
            (_, 401) => "Not logged in",
            (_, 403) => "Not allowed",
            (_, 404) => "Not found",
            (_, 409) => "Not possible right now",
            (_, 429) => "Too many requests",
            (_, 400..500) => "That was not accepted",
            (_, 502..) => "A service is not answering",
            _ => "Something went wrong",
        }
    }

    fn advice(&self) -> &'static str {
        match (self, self.code(), self.status().as_u16()) {
            (Self::Forged, ..) => "Open the page again, and repeat what you did.",
            (_, Some(Code::QuotaExceeded), _) => "Release something, or ask for a higher quota.",
            (_, Some(Code::NoCapacity), _) => "Order fewer or another flavor, or try again later.",
            (_, Some(Code::IdempotencyKeyReused), _) => {
                "This form went through before. Check the result before you open it anew."
            }
            (.., 403) => "Ask an administrator for a role that allows it.",
            (.., 404) => "It may have been deleted, or belong to someone else.",
            (.., 429 | 502..) => "Try again in a moment.",
            (.., 500) => "The fault is ours. Please tell the operators.",
            _ => "",
        }
    }

    pub fn view(&self) -> Markup {
        if self.status().is_server_error() {
            tracing::warn!(error = domain::chain(self), "cannot serve a page");
        }
        html! {
            .banner.bad role="alert" {
                strong { (self.title()) }
                p.cause { (self.cause()) }
                @if !self.advice().is_empty() { p { (self.advice()) } }
                @if let Some(problem) = self.problem() {
                    p.faint { "Correlation id " code { (problem.correlation_id) } }
                }
            }
        }
    }
}
