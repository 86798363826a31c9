//! Refusals, as RFC 9457 problem documents.

use std::time::Duration;

use axum::response::{IntoResponse, Response};
use domain::{Code, CorrelationId, Error};
use http::{
    HeaderValue, StatusCode,
    header::{ALLOW, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
};
use mesh::rest::{self, PROBLEM};

use crate::{Limited, oauth};

/// An error with what only HTTP has to say about it.
#[derive(Debug)]
pub(crate) struct Problem {
    pub(crate) error: Error,
    particular: Option<Particular>,
    oauth: bool,
}

#[derive(Debug)]
enum Particular {
    WrongMethod { allowed: String },
    SlowBody,
    RetryAfter(Duration),
}

impl Problem {
    pub(crate) fn wrong_method(allowed: &[&str]) -> Self {
        let allowed = allowed.join(", ");
        let error = Error::invalid("method", format_args!("this path allows only {allowed}"));
        Self { error, particular: Some(Particular::WrongMethod { allowed }), oauth: false }
    }

    pub(crate) fn slow_body(limit: Duration) -> Self {
        let error = Error::invalid("body", format_args!("did not arrive within {limit:?}"));
        Self { error, particular: Some(Particular::SlowBody), oauth: false }
    }

    /// Makes it an OAuth error response as well.
    pub(crate) fn for_oauth(self) -> Self {
        Self { oauth: true, ..self }
    }

    pub(crate) fn response(&self, correlation_id: &CorrelationId) -> Response {
        let oauth = self.oauth.then(|| oauth::refusal(&self.error, self.status()));
        let status = oauth.map_or(self.status(), |(_, status)| status);
        let mut document = rest::problem(&self.error, status, correlation_id);
        if let Some(breach) = &self.error.quota {
            document["resource"] = breach.resource.as_str().into();
            document["limit"] = breach.limit.into();
            document["used"] = breach.used.into();
            document["requested"] = breach.requested.into();
        }
        if let (Code::Conflict, Some(reason)) = (self.error.code, &self.error.reason) {
            document["reason"] = (&**reason).into();
        }

        let (mut media_type, mut challenge) = (PROBLEM, "Bearer realm=\"gpuaas\"");
        if let Some((word, _)) = oauth {
            document["error"] = word.into();
            document["error_description"] = document["detail"].clone();
            (media_type, challenge) = ("application/json", "Basic realm=\"gpuaas\"");
        }

        let mut response =
            (status, [(CONTENT_TYPE, media_type)], document.to_string()).into_response();
        let headers = response.headers_mut();
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
        }
        if let Some(wait) = self.retry_after() {
            headers.insert(RETRY_AFTER, wait.as_secs().into());
        }
        if let Some(Particular::WrongMethod { allowed }) = &self.particular {
            headers.extend(allowed.parse().ok().map(|allowed| (ALLOW, allowed)));
        }
        response
    }

    fn status(&self) -> StatusCode {
        match self.particular {
            Some(Particular::WrongMethod { .. }) => StatusCode::METHOD_NOT_ALLOWED,
            Some(Particular::SlowBody) => StatusCode::REQUEST_TIMEOUT,
            _ => StatusCode::from_u16(self.error.code.http_status())
                .unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
        }
    }

    fn retry_after(&self) -> Option<Duration> {
        match (&self.particular, self.error.code) {
            (Some(Particular::RetryAfter(wait)), _) => Some(*wait),
            (_, Code::RateLimited | Code::Unavailable | Code::InProgress) => {
                Some(Duration::from_secs(1))
            }
            _ => None,
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self { error, particular: None, oauth: false }
    }
}

impl From<Limited> for Problem {
    fn from(limited: Limited) -> Self {
        let error = Error::new(Code::RateLimited, limited.detail);
        Self { error, particular: Some(Particular::RetryAfter(limited.retry_after)), oauth: false }
    }
}
