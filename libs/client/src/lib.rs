//! A typed client of the REST API. A request message picks its own route from the contract.
//!
//! ```ignore
//! let portal = Client::builder("https://127.0.0.1:8443")
//!     .trust(&ca_pem)
//!     .identity(&certificate_pem, &key_pem)
//!     .build()?
//!     .with_token(token)
//!     .with_retries(Retries::default());
//!
//! let node: Node = portal.call(&GetNodeRequest { node_id }).await?;
//! let order: Reply<AllocateResponse> = portal.request(&order).idempotency_key("a1").send().await?;
//! let csv = portal.request(&export).bytes().await?.body;
//! ```

mod bearer;
mod builder;
mod error;
mod exchange;
mod feed;
pub mod oidc;
mod pages;
mod price;
mod raw;
mod request;
mod retries;
mod route;
pub mod terminal;

use std::sync::Arc;

use domain::CorrelationId;
use url::Url;

pub use builder::{Builder, is_loopback};
pub use error::{Error, Problem, Quota, Result};
pub use exchange::{Chunks, Reply};
pub use feed::Feed;
pub use pages::Paged;
pub use price::{Basket, Price};
pub use raw::Raw;
pub use request::Request;
pub use retries::Retries;

use crate::{bearer::Bearer, retries::Breakers};

/// Cheap to clone. Clones share their connections.
#[derive(Clone, Debug)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    bearer: Bearer,
    breakers: Option<Arc<Breakers>>,
    correlation_id: Option<CorrelationId>,
}

impl Client {
    /// `base` is the API's address, such as `https://127.0.0.1:8443`.
    pub fn builder(base: impl Into<String>) -> Builder {
        Builder::new(base.into())
    }

    /// A client on the same connections that calls as the bearer of `token`.
    #[must_use]
    pub fn with_token(&self, token: impl Into<String>) -> Self {
        Self { bearer: Bearer::Fixed(token.into().into()), ..self.clone() }
    }

    /// A client on the same connections that gets its token from `fetch`: at its first request, and
    /// again when the API refuses it. That request is then sent once more.
    #[must_use]
    pub fn with_tokens_from<F, E>(&self, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        Self { bearer: Bearer::renewing(fetch), ..self.clone() }
    }

    /// A client on the same connections that retries what is safe to repeat: any request but a POST
    /// without an idempotency key. Its clones share its circuit breakers.
    #[must_use]
    pub fn with_retries(&self, retries: Retries) -> Self {
        Self { breakers: Some(Arc::new(Breakers::new(retries))), ..self.clone() }
    }

    /// A client on the same connections that sends this id, unless a request has its own.
    #[must_use]
    pub fn with_correlation_id(&self, id: CorrelationId) -> Self {
        Self { correlation_id: Some(id), ..self.clone() }
    }

    /// Sends a request and reads its reply.
    pub async fn call<R: prost::Name + Default>(&self, message: &impl prost::Name) -> Result<R> {
        Ok(self.request(message).send().await?.body)
    }

    /// Prepares a request, for callers who set its headers or read the reply's.
    pub fn request<'a, M: prost::Name>(&'a self, message: &'a M) -> Request<'a, M> {
        Request::new(self, message)
    }
}
