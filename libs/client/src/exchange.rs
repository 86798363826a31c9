//! What every request goes through: its token, its headers, its retries, and a refusal's reading.

use bytes::Bytes;
use mesh::retry::Breaker;
use reqwest::{RequestBuilder, Response, StatusCode, header::CONTENT_TYPE};
use secrecy::{ExposeSecret, SecretString};

use crate::{Client, Error, Problem, Result};

pub(crate) const CORRELATION_ID: &str = "x-correlation-id";
pub(crate) const IDEMPOTENCY_KEY: &str = "idempotency-key";
const IDEMPOTENT_REPLAYED: &str = "idempotent-replayed";

/// A successful reply.
#[derive(Clone, Debug)]
pub struct Reply<T> {
    pub body: T,
    pub status: u16,
    pub content_type: String,
    pub correlation_id: String,
    /// This is the stored answer to an earlier, identical request.
    pub replayed: bool,
}

/// A reply's body, as it arrives.
#[derive(Debug)]
pub struct Chunks(pub(crate) Response);

pub(crate) struct Exchange<'a> {
    pub(crate) client: &'a Client,
    pub(crate) breaker: Option<&'a Breaker>,
    pub(crate) is_idempotent: bool,
    pub(crate) headers: &'a [(String, String)],
}

impl Exchange<'_> {
    /// A body that breaks off counts as a failed attempt.
    pub(crate) async fn whole(
        &self,
        prepare: impl Fn() -> Result<RequestBuilder>,
    ) -> Result<Reply<Bytes>> {
        self.attempts(|token| async {
            let (head, body) = self.send(prepare()?, token).await?.replace(());
            Ok(head.replace(body.all().await?).0)
        })
        .await
    }

    pub(crate) async fn streamed(
        &self,
        prepare: impl Fn() -> Result<RequestBuilder>,
    ) -> Result<Reply<Chunks>> {
        self.attempts(|token| async { self.send(prepare()?, token).await }).await
    }

    async fn attempts<T, F>(&self, send: impl Fn(Option<SecretString>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let attempt = || self.client.bearer.authorize(&send);
        match self.breaker {
            None => attempt().await,
            // Without an answer we cannot know whether the API acted.
            Some(breaker) if self.is_idempotent || self.has(IDEMPOTENCY_KEY) => {
                breaker.retrying(attempt).await
            }
            Some(breaker) => breaker.attempt(attempt()).await,
        }
    }

    fn has(&self, header: &str) -> bool {
        self.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case(header))
    }

    async fn send(
        &self,
        mut request: RequestBuilder,
        token: Option<SecretString>,
    ) -> Result<Reply<Chunks>> {
        if let Some(token) = token {
            request = request.bearer_auth(token.expose_secret());
        }
        if let Some(id) = self.client.correlation_id.as_ref().filter(|_| !self.has(CORRELATION_ID))
        {
            request = request.header(CORRELATION_ID, id.as_str());
        }
        for (name, value) in self.headers {
            request = request.header(name, value);
        }

        let response = request.send().await?;
        let (status, headers) = (response.status(), response.headers());
        if !status.is_success() && status != StatusCode::SWITCHING_PROTOCOLS {
            let retry_after = mesh::outside::retry_after(headers);
            return Err(match serde_json::from_slice(&response.bytes().await?) {
                Ok(problem) => Error::Problem(Box::new(Problem { retry_after, ..problem })),
                Err(_) => Error::Status { status: status.as_u16(), retry_after },
            });
        }
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        Ok(Reply {
            status: status.as_u16(),
            content_type: header(CONTENT_TYPE.as_str()).unwrap_or_default().to_owned(),
            correlation_id: header(CORRELATION_ID).unwrap_or_default().to_owned(),
            replayed: header(IDEMPOTENT_REPLAYED) == Some("true"),
            body: Chunks(response),
        })
    }
}

impl<T> Reply<T> {
    /// The same reply around another body, and the body that it had.
    pub(crate) fn replace<U>(self, body: U) -> (Reply<U>, T) {
        let Self { body: old, status, content_type, correlation_id, replayed } = self;
        (Reply { body, status, content_type, correlation_id, replayed }, old)
    }
}

impl Chunks {
    /// `None` at the end. A body that was broken off ends in an error instead.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        Ok(self.0.chunk().await?)
    }

    pub async fn all(self) -> Result<Bytes> {
        Ok(self.0.bytes().await?)
    }
}
