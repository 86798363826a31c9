//! One request of the contract.

use bytes::Bytes;
use proto::json;

use crate::{
    Chunks, Client, Error, Reply, Result,
    exchange::{CORRELATION_ID, Exchange, IDEMPOTENCY_KEY},
    route::Route,
};

#[must_use = "a request does nothing until it is sent"]
pub struct Request<'a, M> {
    client: &'a Client,
    message: &'a M,
    headers: Vec<(String, String)>,
}

impl<'a, M: prost::Name> Request<'a, M> {
    pub(crate) fn new(client: &'a Client, message: &'a M) -> Self {
        Self { client, message, headers: Vec::new() }
    }

    /// Makes a POST safe to repeat.
    pub fn idempotency_key(self, key: impl Into<String>) -> Self {
        self.header(IDEMPOTENCY_KEY, key)
    }

    pub fn correlation_id(self, id: impl Into<String>) -> Self {
        self.header(CORRELATION_ID, id)
    }

    pub(crate) fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.push((name.to_owned(), value.into()));
        self
    }

    /// Sends nothing unless `R` is the route's type of reply.
    pub async fn send<R: prost::Name + Default>(self) -> Result<Reply<R>> {
        let descriptor = &Route::of::<M>()?.reply;
        if descriptor.full_name() != R::full_name() {
            let (request, actual) = (M::NAME, descriptor.name());
            return Err(Error::Request(format!("{request} gets {actual}, not {}", R::NAME)));
        }
        let reply = self.bytes().await?;
        let body = json::read_reply(descriptor, &reply.body)
            .and_then(|message| message.transcode_to().map_err(domain::Error::internal))
            .map_err(Error::Reply)?;
        Ok(reply.replace(body).0)
    }

    /// Gives the reply as it came, for routes that answer with a file.
    pub async fn bytes(self) -> Result<Reply<Bytes>> {
        let route = Route::of::<M>()?;
        self.exchange(route).whole(|| route.prepare(self.client, self.message)).await
    }

    /// Returns once the reply has begun, for one that is large or goes on.
    pub async fn stream(self) -> Result<Reply<Chunks>> {
        let route = Route::of::<M>()?;
        self.exchange(route).streamed(|| route.prepare(self.client, self.message)).await
    }

    fn exchange(&self, route: &Route) -> Exchange<'_> {
        Exchange {
            client: self.client,
            breaker: self.client.breakers.as_deref().map(|breakers| breakers.of::<M>()),
            is_idempotent: route.is_idempotent(),
            headers: &self.headers,
        }
    }
}
