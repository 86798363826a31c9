//! One request and its reply.

use bytes::Bytes;
use proto::json;
use reqwest::header::CONTENT_TYPE;
use secrecy::{ExposeSecret, SecretString};

use crate::{Client, Error, Problem, Result, route::Route};

const CORRELATION_ID: &str = "x-correlation-id";
const IDEMPOTENCY_KEY: &str = "idempotency-key";
const IDEMPOTENT_REPLAYED: &str = "idempotent-replayed";

#[must_use = "a request does nothing until it is sent"]
pub struct Request<'a, M> {
    client: &'a Client,
    message: &'a M,
    headers: Vec<(&'static str, String)>,
}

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

impl<'a, M: prost::Name> Request<'a, M> {
    pub(crate) fn new(client: &'a Client, message: &'a M) -> Self {
        Self { client, message, headers: Vec::new() }
    }

    /// Makes a POST safe to repeat.
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.headers.push((IDEMPOTENCY_KEY, key.into()));
        self
    }

    pub fn correlation_id(mut self, id: impl Into<String>) -> Self {
        self.headers.push((CORRELATION_ID, id.into()));
        self
    }

    /// Sends nothing unless `R` is the route's type of reply.
    pub async fn send<R: prost::Name + Default>(self) -> Result<Reply<R>> {
        let descriptor = &Route::of::<M>()?.reply;
        if descriptor.full_name() != R::full_name() {
            let (request, actual) = (M::NAME, descriptor.name());
            return Err(Error::Request(format!("{request} gets {actual}, not {}", R::NAME)));
        }
        let Reply { body, status, content_type, correlation_id, replayed } = self.bytes().await?;
        let body = json::read_reply(descriptor, &body)
            .and_then(|message| message.transcode_to().map_err(domain::Error::internal))
            .map_err(Error::Reply)?;
        Ok(Reply { body, status, content_type, correlation_id, replayed })
    }

    /// Gives the reply as it came, for routes that answer with a file.
    pub async fn bytes(self) -> Result<Reply<Bytes>> {
        let route = Route::of::<M>()?;
        let attempt = || self.client.bearer.authorize(|token| self.exchange(route, token));
        let Some(breakers) = &self.client.breakers else { return attempt().await };
        // Without an answer we cannot know whether the API acted.
        if route.is_idempotent() || self.headers.iter().any(|(name, _)| *name == IDEMPOTENCY_KEY) {
            breakers.of::<M>().retrying(attempt).await
        } else {
            breakers.of::<M>().attempt(attempt()).await
        }
    }

    async fn exchange(&self, route: &Route, token: Option<SecretString>) -> Result<Reply<Bytes>> {
        let mut request = route.prepare(self.client, self.message)?;
        if let Some(token) = token {
            request = request.bearer_auth(token.expose_secret());
        }
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }

        let response = request.send().await?;
        let (status, headers) = (response.status(), response.headers().clone());
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let body = response.bytes().await?;
        if !status.is_success() {
            let retry_after = mesh::outside::retry_after(&headers);
            return Err(match serde_json::from_slice(&body) {
                Ok(problem) => Error::Problem(Box::new(Problem { retry_after, ..problem })),
                Err(_) => Error::Status { status: status.as_u16(), retry_after },
            });
        }
        Ok(Reply {
            body,
            status: status.as_u16(),
            content_type: header(CONTENT_TYPE.as_str()).unwrap_or_default().to_owned(),
            correlation_id: header(CORRELATION_ID).unwrap_or_default().to_owned(),
            replayed: header(IDEMPOTENT_REPLAYED) == Some("true"),
        })
    }
}
