//! A request by its method and path, which the contract need not know.

use bytes::Bytes;
use reqwest::Method;
use url::Url;

use crate::{Chunks, Client, Error, Reply, Result, exchange::Exchange};

#[derive(Clone, Debug, Default)]
pub struct Raw {
    pub method: Method,
    /// With its query, if it has one.
    pub path: String,
    /// More of the query, not yet encoded.
    pub query: Vec<(String, String)>,
    pub headers: Vec<(String, String)>,
    pub body: Bytes,
}

impl Client {
    /// Whatever the path holds, the request and its token go to this client's API.
    pub async fn raw(&self, request: &Raw) -> Result<Reply<Chunks>> {
        let Raw { method, headers, body, .. } = request;
        let url = request.url(&self.base)?;
        let breaker = self.breakers.as_deref().map(|breakers| &breakers.other);
        Exchange { client: self, breaker, is_idempotent: method.is_idempotent(), headers }
            .streamed(|| Ok(self.http.request(method.clone(), url.clone()).body(body.clone())))
            .await
    }
}

impl Raw {
    fn url(&self, base: &Url) -> Result<Url> {
        let (path, query) = self.path.split_once('?').unzip();
        let path = path.unwrap_or(&self.path);
        if !path.starts_with('/') {
            return Err(Error::Request(format!("the path {path:?} must start with /")));
        }
        let mut url = base.clone();
        url.set_path(&format!("{}{path}", base.path().trim_end_matches('/')));
        url.set_query(query);
        if !self.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&self.query);
        }
        Ok(url)
    }
}
