use std::{collections::VecDeque, sync::Arc};

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode, header::RETRY_AFTER},
    response::{IntoResponse, Response},
};
use client::Client;
use domain::Code;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use parking_lot::Mutex;
use pki::{Credentials, Roots, tls::ClientCertificate};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

#[derive(Clone, Copy)]
pub enum Answer {
    Problem(Code),
    /// As from a load balancer, with this `Retry-After`.
    Busy(&'static str),
    /// Drops the request unanswered.
    Lost,
}

/// Gives its scripted answers in turn, and then succeeds.
pub struct Api {
    pub client: Client,
    script: Arc<Mutex<Script>>,
}

#[derive(Default)]
struct Script {
    answers: VecDeque<Answer>,
    requests: Vec<HeaderMap>,
}

impl Api {
    pub async fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        pki::init(dir.path(), &["127.0.0.1".to_owned()]).unwrap();
        let read = |name: &str| pki::files::read(&dir.path().join(name)).unwrap();
        let credentials = Credentials::from_pem(&read("api.pem"), &read("api.key")).unwrap();
        let roots = Roots::from_pem(&read("ca.pem")).unwrap();
        let tls = pki::tls::server_config(&credentials, &roots, ClientCertificate::Optional);
        let acceptor = TlsAcceptor::from(tls.unwrap());

        let script = Arc::<Mutex<Script>>::default();
        let played = Arc::clone(&script);
        let router = Router::new().fallback(async move |headers| played.lock().answer(headers));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            while let Ok((tcp, _)) = listener.accept().await {
                tcp.set_nodelay(true).unwrap();
                let tls = TokioIo::new(acceptor.accept(tcp).await.unwrap());
                let service = TowerToHyperService::new(router.clone());
                tokio::spawn(async {
                    auto::Builder::new(TokioExecutor::new()).serve_connection(tls, service).await
                });
            }
        });
        Self { client: Client::builder(url).trust(&read("ca.pem")).build().unwrap(), script }
    }

    /// Forgets the earlier script and requests.
    pub fn script(&self, answers: &[Answer]) {
        *self.script.lock() = Script { answers: answers.to_vec().into(), requests: Vec::new() };
    }

    pub fn requests(&self) -> usize {
        self.script.lock().requests.len()
    }

    /// One header of each request.
    pub fn headers(&self, name: &str) -> Vec<String> {
        let script = self.script.lock();
        script.requests.iter().map(|headers| headers[name].to_str().unwrap().to_owned()).collect()
    }
}

impl Script {
    fn answer(&mut self, headers: HeaderMap) -> Response {
        self.requests.push(headers);
        match self.answers.pop_front() {
            None => "{}".into_response(),
            Some(Answer::Problem(code)) => {
                let status = code.http_status();
                let problem = json!({
                    "status": status, "code": code.to_string(), "detail": "", "correlation_id": "",
                });
                (StatusCode::from_u16(status).unwrap(), Json(problem)).into_response()
            }
            Some(Answer::Busy(pause)) => {
                (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, pause)]).into_response()
            }
            Some(Answer::Lost) => {
                let broken = Err::<String, _>(std::io::Error::other("lost"));
                axum::body::Body::from_stream(futures::stream::iter([broken])).into_response()
            }
        }
    }
}
