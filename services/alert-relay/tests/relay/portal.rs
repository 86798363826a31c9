//! An HTTPS listener that answers as a test tells it to.

use std::{path::Path, sync::Arc, time::Instant};

use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use devstack::testing::eventually;
use domain::Identity;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use parking_lot::Mutex;
use pki::tls::{self, ClientCertificate};
use proto::events::v1::Event;
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::support::{credentials, roots};

#[derive(Clone, Debug)]
pub struct Call {
    pub at: Instant,
    pub peer: Option<Identity>,
    pub path: String,
    pub headers: HeaderMap,
    pub body: String,
}

impl Call {
    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    pub fn event_id(&self) -> &str {
        self.header("webhook-id")
    }
}

/// `None` leaves the call hanging.
type Answer = Box<dyn FnMut(&Call) -> Option<Response> + Send>;

#[derive(Clone)]
pub struct Portal {
    pub url: String,
    calls: Arc<Mutex<Vec<Call>>>,
    answer: Arc<Mutex<Answer>>,
}

impl Portal {
    pub async fn start(pki: &Path) -> Self {
        Self::asking(ClientCertificate::Required, pki).await
    }

    pub async fn asking(clients: ClientCertificate, pki: &Path) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = tls::server_config(&credentials(pki, "api"), &roots(pki), clients);
        let acceptor = TlsAcceptor::from(config.unwrap());
        let portal = Self {
            url: format!("https://{}", listener.local_addr().unwrap()),
            calls: Arc::default(),
            answer: Arc::new(Mutex::new(Box::new(|_| Some(().into_response())))),
        };
        let serving = portal.clone();
        tokio::spawn(async move {
            while let Ok((tcp, _)) = listener.accept().await {
                tokio::spawn(serving.clone().serve(acceptor.clone(), tcp));
            }
        });
        portal
    }

    async fn serve(self, acceptor: TlsAcceptor, tcp: TcpStream) {
        let Ok(stream) = acceptor.accept(tcp).await else { return };
        let peer = tls::peer_identity(stream.get_ref().1);
        let router = Router::new().fallback(move |uri: Uri, headers: HeaderMap, body: String| {
            let (peer, path) = (peer.clone(), uri.path().to_owned());
            let call = Call { at: Instant::now(), peer, path, headers, body };
            let response = (self.answer.lock())(&call);
            self.calls.lock().push(call);
            async {
                match response {
                    Some(response) => response,
                    None => std::future::pending().await,
                }
            }
        });
        let (io, service) = (TokioIo::new(stream), TowerToHyperService::new(router));
        let _ = Builder::new(TokioExecutor::new()).serve_connection(io, service).await;
    }

    pub fn answer_with(&self, answer: impl FnMut(&Call) -> Option<Response> + Send + 'static) {
        *self.answer.lock() = Box::new(answer);
    }

    pub fn always(&self, status: StatusCode) {
        self.answer_with(move |_| Some(status.into_response()));
    }

    /// Waits for `count` calls, and takes all that have come since the last time.
    pub async fn take(&self, count: usize) -> Vec<Call> {
        eventually("calls to the portal", || async {
            let mut calls = self.calls.lock();
            (calls.len() >= count).then(|| std::mem::take(&mut *calls))
        })
        .await
    }

    /// Asserts that the next calls are for exactly these events, in this order.
    pub async fn expect(&self, events: &[&Event]) {
        let calls = self.take(events.len()).await;
        let expected: Vec<_> = events.iter().map(|event| &event.event_id).collect();
        assert_eq!(calls.iter().map(Call::event_id).collect::<Vec<_>>(), expected);
    }
}
