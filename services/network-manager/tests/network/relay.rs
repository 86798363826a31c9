//! Stands between the service and a simulated device, to count and disturb what passes.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard},
};

use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri},
};
use tokio::net::TcpListener;

#[derive(Clone)]
pub struct Relay {
    pub url: String,
    device: SocketAddr,
    client: reqwest::Client,
    script: Arc<Mutex<Script>>,
}

#[derive(Default)]
pub struct Script {
    /// The path of each write so far.
    pub writes: Vec<String>,
    pub logins: usize,
    /// Each reply so far, as the device gave it.
    pub replies: Vec<String>,
    /// Every write is carried out, and answered as a gateway's time-out.
    pub lose_write_replies: bool,
    /// Replaces this text with that in every reply.
    pub rewrite: Option<(&'static str, &'static str)>,
}

impl Relay {
    pub async fn to(device: SocketAddr, client: reqwest::Client) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let relay = Self { url, device, client, script: Arc::default() };
        let router = Router::new().fallback(forward).with_state(relay.clone());
        tokio::spawn(async { axum::serve(listener, router).await });
        relay
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }

    /// Whether any reply so far has held these words.
    pub fn has_said(&self, words: &str) -> bool {
        self.script().replies.iter().any(|reply| reply.contains(words))
    }

    /// The writes since this was last called.
    pub fn take_writes(&self) -> Vec<String> {
        std::mem::take(&mut self.script().writes)
    }
}

async fn forward(
    State(relay): State<Relay>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, String) {
    let request = relay.client.request(method.clone(), format!("http://{}{uri}", relay.device));
    let Ok(response) = request.headers(headers).body(body).send().await else {
        return (StatusCode::BAD_GATEWAY, String::new());
    };
    let (status, text) = (response.status(), response.text().await.unwrap_or_default());

    let mut script = relay.script();
    script.replies.push(text.clone());
    if uri.path() == "/login" {
        script.logins += 1;
    } else if method != Method::GET {
        script.writes.push(uri.path().to_owned());
        if script.lose_write_replies {
            return (StatusCode::GATEWAY_TIMEOUT, String::new());
        }
    }
    (status, script.rewrite.map_or(text.clone(), |(from, to)| text.replace(from, to)))
}
