//! A portal that copes with outages as the API asks it to, and notes what it is told.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use anyhow::Result;
use chrono::Utc;
use futures::future::join_all;
use parking_lot::Mutex;
use reqwest::Method;
use serde_json::Value;
use tokio::time::sleep;

use crate::{
    api::{Answer, Api},
    audit::{
        Journal,
        ids::CorrelationId,
        journal::{Change, Span},
    },
    site::{Sim, Site},
};

const TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct Portal {
    pub journal: Mutex<Journal>,
    /// How often each status came. `None` is no answer at all.
    pub statuses: Mutex<BTreeMap<Option<u16>, usize>>,
    pub sim: Sim,
    edges: Vec<Api>,
    turn: AtomicUsize,
}

#[derive(Clone)]
pub struct Token(String);

#[derive(Clone)]
pub struct Request<'a> {
    token: &'a Token,
    /// The only edge that it may go to.
    edge: Option<usize>,
    method: Method,
    path: String,
    body: String,
    header: Option<(&'static str, String)>,
}

/// The clear answer that a request got in the end.
pub struct Told {
    pub answer: Answer,
    pub span: Span,
    /// An earlier attempt may have taken effect.
    pub in_doubt: bool,
}

impl Token {
    pub fn get(&self, path: impl Into<String>) -> Request<'_> {
        let (path, body) = (path.into(), String::new());
        Request { token: self, edge: None, method: Method::GET, path, body, header: None }
    }

    pub fn post(&self, path: impl Into<String>, body: &Value) -> Request<'_> {
        Request { method: Method::POST, body: body.to_string(), ..self.get(path) }
    }

    pub fn put(&self, path: impl Into<String>, body: &Value) -> Request<'_> {
        Request { method: Method::PUT, ..self.post(path, body) }
    }

    pub fn delete(&self, path: impl Into<String>) -> Request<'_> {
        Request { method: Method::DELETE, ..self.get(path) }
    }
}

impl Request<'_> {
    pub fn with(self, header: &'static str, value: String) -> Self {
        Self { header: Some((header, value)), ..self }
    }
}

impl std::fmt::Display for Request<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} {}", self.method, self.path, self.body)
    }
}

impl Portal {
    pub fn new(site: &Site) -> Result<Self> {
        let http = site.portal_https()?.timeout(TIMEOUT).build()?;
        Ok(Self {
            journal: Mutex::default(),
            statuses: Mutex::default(),
            sim: site.sim.clone(),
            edges: site.manifest.edges.iter().map(|edge| Api::new(http.clone(), edge)).collect(),
            turn: AtomicUsize::new(0),
        })
    }

    pub async fn log_in(&self, realm: &str, claims: Value) -> Result<Token> {
        let token = self.sim.token(realm, claims).await?;
        let signature = token.rsplit('.').next().unwrap_or_default().to_owned();
        self.journal.lock().secrets.insert((format!("a token of {realm}"), signature));
        Ok(Token(token))
    }

    /// Tries the next edge once. `None` leaves open whether the request took effect.
    pub async fn attempt(&self, request: &Request<'_>) -> Option<Answer> {
        let turn = request.edge.unwrap_or_else(|| self.turn.fetch_add(1, Ordering::Relaxed));
        let edge = &self.edges[turn % self.edges.len()];
        let api = request
            .header
            .iter()
            .fold(edge.bearing(&request.token.0), |api, (name, value)| api.with(name, value));
        let answer = api.send(request.method.clone(), &request.path, &*request.body).await.ok();
        *self.statuses.lock().entry(answer.as_ref().map(|it| it.status)).or_default() += 1;
        let answer = answer?;
        if !answer.is_success() {
            self.journal.lock().refusals.push(answer.text.clone());
        } else if request.method != Method::GET {
            let id = answer.header("x-correlation-id").unwrap_or_default();
            self.journal.lock().changes.push(Change {
                request: format!("{} {}", request.method, request.path),
                correlation_id: CorrelationId(id.to_owned()),
            });
        }
        (answer.status < 500 && answer.header("retry-after").is_none()).then_some(answer)
    }

    /// Repeats a request until its answer is clear.
    pub async fn insist(&self, request: &Request<'_>) -> Told {
        let (sent_at, mut in_doubt) = (Utc::now(), false);
        loop {
            if let Some(answer) = self.attempt(request).await {
                return Told { answer, span: Span { sent_at, answered_at: Utc::now() }, in_doubt };
            }
            in_doubt = true;
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Gets a clear answer from each edge, since each has its own cache.
    pub async fn canvass(&self, request: &Request<'_>) -> Vec<Answer> {
        let ask =
            async |edge| self.insist(&Request { edge: Some(edge), ..request.clone() }).await.answer;
        join_all((0..self.edges.len()).map(ask)).await
    }
}
