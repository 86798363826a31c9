//! A scripted control plane, over real TLS.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use agent::Bootstrap;
use agent::task::Signer;
use domain::{Identity, NodeId};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use pki::tls::ClientCertificate;
use pki::{Authority, Credentials, Profile, Roots};
use proto::agent::v1::agent_service_server::{AgentService, AgentServiceServer};
use proto::agent::v1::attach_request::Report;
use proto::agent::v1::{AttachRequest, AttachResponse, EnrollRequest, EnrollResponse, TaskResult};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};

type Downstream = Result<AttachResponse, Status>;

pub struct ControlPlane {
    pub bootstrap: Bootstrap,
    pub signer: Signer,
    /// The next enrolments fail with these.
    pub refusals: Mutex<VecDeque<Status>>,
    pub enrolments: Mutex<Vec<EnrollRequest>>,
    authority: Authority,
    streams: mpsc::UnboundedSender<Stream>,
}

/// The server's end of one Attach call.
pub struct Stream {
    pub peer: Option<Identity>,
    reports: Streaming<AttachRequest>,
    tasks: mpsc::UnboundedSender<Downstream>,
}

impl Stream {
    pub fn send(&self, task: String) {
        self.tasks.send(Ok(AttachResponse { task })).unwrap();
    }

    pub fn end(&self, status: Status) {
        self.tasks.send(Err(status)).unwrap();
    }

    pub async fn report(&mut self) -> Report {
        self.reports.message().await.unwrap().unwrap().report.unwrap()
    }

    pub async fn result(&mut self) -> TaskResult {
        loop {
            if let Report::TaskResult(result) = self.report().await {
                return result;
            }
        }
    }
}

impl ControlPlane {
    pub async fn start() -> (Arc<Self>, mpsc::UnboundedReceiver<Stream>) {
        let dir = tempfile::tempdir().unwrap();
        pki::init(dir.path(), &["localhost".into()]).unwrap();
        let read = |name| std::fs::read_to_string(dir.path().join(name)).unwrap();
        let credentials =
            Credentials::from_pem(&read("baremetal-manager.pem"), &read("baremetal-manager.key"));
        let roots = Roots::from_pem(&read("ca.pem")).unwrap();
        let tls =
            pki::tls::server_config(&credentials.unwrap(), &roots, ClientCertificate::Optional);
        let tls = TlsAcceptor::from(tls.unwrap());

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (streams, attached) = mpsc::unbounded_channel();
        let plane = Arc::new(Self {
            bootstrap: Bootstrap {
                endpoint: listener.local_addr().unwrap().to_string(),
                ca: read("ca.pem"),
                node_id: NodeId::generate(),
                token: "one-time-token".into(),
            },
            signer: Signer::from_pkcs8(&Signer::generate_pkcs8().unwrap()).unwrap(),
            refusals: Mutex::default(),
            enrolments: Mutex::default(),
            authority: Authority::from_pem(&read("issuer.pem"), &read("issuer.key")).unwrap(),
            streams,
        });
        tokio::spawn(plane.clone().accept(listener, tls));
        (plane, attached)
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, tls: TlsAcceptor) {
        while let Ok((tcp, _)) = listener.accept().await {
            let Ok(stream) = tls.accept(tcp).await else { continue };
            let peer = pki::tls::peer_identity(stream.get_ref().1);
            let service = AgentServiceServer::new(Connection { plane: self.clone(), peer });
            let http = http2::Builder::new(TokioExecutor::new());
            tokio::spawn(
                http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)),
            );
        }
    }
}

struct Connection {
    plane: Arc<ControlPlane>,
    peer: Option<Identity>,
}

#[tonic::async_trait]
impl AgentService for Connection {
    type AttachStream = UnboundedReceiverStream<Downstream>;

    async fn enroll(
        &self,
        request: Request<EnrollRequest>,
    ) -> Result<Response<EnrollResponse>, Status> {
        let (plane, request) = (&self.plane, request.into_inner());
        plane.enrolments.lock().push(request.clone());
        if let Some(refusal) = plane.refusals.lock().pop_front() {
            return Err(refusal);
        }
        let profile = Profile::Member(Identity::Node(request.node_id.parse().unwrap()));
        let hour = Duration::from_secs(3600);
        Ok(Response::new(EnrollResponse {
            certificate: plane.authority.issue(&request.signing_request, &profile, hour).unwrap(),
            task_key: plane.signer.public_key().to_vec(),
        }))
    }

    async fn attach(
        &self,
        request: Request<Streaming<AttachRequest>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let (tasks, outgoing) = mpsc::unbounded_channel();
        let stream = Stream { peer: self.peer.clone(), reports: request.into_inner(), tasks };
        self.plane.streams.send(stream).unwrap();
        Ok(Response::new(outgoing.into()))
    }
}
