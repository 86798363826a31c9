//! The REST API as a portal sees it: HTTPS and JSON.

use anyhow::{Context, Result, ensure};
use reqwest::{Method, header::HeaderMap};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

/// A caller. Its clones share connections.
#[derive(Clone)]
pub struct Api {
    http: reqwest::Client,
    base: String,
    headers: Vec<(&'static str, String)>,
}

/// Any reply, refusals included.
#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

#[derive(Deserialize)]
pub(crate) struct Page<T> {
    pub items: Vec<T>,
    #[serde(default)]
    next_page_token: String,
}

impl Api {
    pub fn new(http: reqwest::Client, base: &str) -> Self {
        Self { http, base: base.to_owned(), headers: Vec::new() }
    }

    /// The same caller at another edge.
    pub fn at(&self, base: &str) -> Self {
        Self { base: base.to_owned(), ..self.clone() }
    }

    pub fn with(&self, header: &'static str, value: &str) -> Self {
        let mut api = self.clone();
        api.headers.push((header, value.to_owned()));
        api
    }

    pub fn bearing(&self, token: &str) -> Self {
        self.with("authorization", &format!("Bearer {token}"))
    }

    /// Fails only if no whole reply came.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: impl Into<Vec<u8>>,
    ) -> reqwest::Result<Answer> {
        let request = self.http.request(method, format!("{}{path}", self.base)).body(body.into());
        let request =
            self.headers.iter().fold(request, |it, (name, value)| it.header(*name, value));
        let reply = request.header("content-type", "application/json").send().await?;
        let (status, headers) = (reply.status().as_u16(), reply.headers().clone());
        Ok(Answer { status, headers, text: reply.text().await? })
    }

    pub async fn get(&self, path: &str) -> reqwest::Result<Answer> {
        self.send(Method::GET, path, "").await
    }

    pub async fn post(&self, path: &str, body: &Value) -> reqwest::Result<Answer> {
        self.send(Method::POST, path, body.to_string()).await
    }

    /// A resource that must be there.
    pub async fn read<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.get(path).await?.json().with_context(|| format!("cannot read {path}"))
    }

    /// Every page of a list.
    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        let separator = if path.contains('?') { '&' } else { '?' };
        let (mut items, mut token) = (Vec::new(), String::new());
        loop {
            let path = format!("{path}{separator}page_size=1000&page_token={token}");
            let page: Page<T> = self.read(&path).await?;
            items.extend(page.items);
            if page.next_page_token.is_empty() {
                return Ok(items);
            }
            token = page.next_page_token;
        }
    }
}

impl Answer {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The body of a success. A refusal becomes an error that quotes it.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        ensure!(self.is_success(), "the answer is {}: {}", self.status, self.text);
        serde_json::from_str(&self.text).with_context(|| format!("cannot parse {}", self.text))
    }

    /// The `code` of a problem document.
    pub fn code(&self) -> Option<String> {
        Some(self.text.parse::<Value>().ok()?["code"].as_str()?.to_owned())
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}
