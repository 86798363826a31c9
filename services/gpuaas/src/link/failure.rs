//! Why a call failed, and whether to make it again.

use std::{error::Error, io, iter, time::Duration};

use reqwest::{Response, StatusCode};
use rustls::AlertDescription;
use serde::Deserialize;

const MAX_DETAIL: usize = 500;
/// No answer can silence a caller for longer.
const MAX_PAUSE: Duration = Duration::from_mins(10);

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the server answered {}: {detail}", status.as_u16())]
    Refused { status: StatusCode, detail: String, pause: Option<Duration> },
    #[error("the certificate was revoked")]
    Revoked,
    #[error("the server takes the certificate for expired, and past its grace period")]
    Expired,
    #[error("the server does not trust the root of the certificate")]
    UnknownRoot,
    #[error("the server's certificate is not trusted")]
    UntrustedServer(#[source] rustls::Error),
    #[error("the server's answer was not understood")]
    Garbled,
    #[error("no answer came")]
    Silent(#[source] reqwest::Error),
}

impl Failure {
    pub(super) fn of(response: &Response, body: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Problem {
            detail: String,
        }
        let status = response.status();
        let detail = match serde_json::from_slice(body) {
            Ok(Problem { detail }) => {
                detail.chars().filter(|it| !it.is_control()).take(MAX_DETAIL).collect()
            }
            // From a proxy, whose page could repeat the request.
            Err(_) => status.canonical_reason().unwrap_or_default().to_owned(),
        };
        Self::Refused { status, detail, pause: mesh::outside::retry_after(response.headers()) }
    }

    /// Whether the same call may succeed later, with nobody's help.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused { status, .. } => matches!(status.as_u16(), 408 | 429 | 500..),
            Self::Garbled | Self::Silent(_) => true,
            Self::Revoked | Self::Expired | Self::UnknownRoot | Self::UntrustedServer(_) => false,
        }
    }

    /// Whether it is a refusal with this status, whose detail has these words.
    pub fn says(&self, expected: StatusCode, words: &str) -> bool {
        matches!(self, Self::Refused { status, detail, .. }
            if *status == expected && detail.contains(words))
    }

    /// How long the server asked to be left alone.
    pub fn asked_pause(&self) -> Duration {
        match self {
            Self::Refused { pause: Some(pause), .. } => MAX_PAUSE.min(*pause),
            _ => Duration::ZERO,
        }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        use rustls::Error::{AlertReceived, InvalidCertificate};
        match tls_cause(&error) {
            Some(AlertReceived(AlertDescription::CertificateRevoked)) => Self::Revoked,
            Some(AlertReceived(AlertDescription::CertificateExpired)) => Self::Expired,
            Some(AlertReceived(AlertDescription::UnknownCA)) => Self::UnknownRoot,
            Some(cause @ InvalidCertificate(_)) => Self::UntrustedServer(cause.clone()),
            _ => Self::Silent(error),
        }
    }
}

fn tls_cause<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
    // An I/O error's `source` skips the error that it wraps.
    let causes = iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => error.source(),
    });
    causes.filter_map(|cause| cause.downcast_ref()).next()
}
