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
use proto::agent::v1::attach_response::News;
use proto::agent::v1::{
    AttachRequest, AttachResponse, EnrollRequest, EnrollResponse, FetchReleaseRequest,
    FetchReleaseResponse, RenewRequest, RenewResponse, ReportBurnInRequest, ReportBurnInResponse,
    ServeTerminalRequest, ServeTerminalResponse, TaskResult,
};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};

/// What every download holds.
pub const RELEASE: &[u8] = b"a newer program";

type Downstream = Result<AttachResponse, Status>;

pub struct ControlPlane {
    pub bootstrap: Bootstrap,
    pub signer: Signer,
    /// The next enrolments fail with these.
    pub refusals: Mutex<VecDeque<Status>>,
    pub enrolments: Mutex<Vec<EnrollRequest>>,
    /// Who asked for each renewal.
    pub renewals: Mutex<Vec<Option<Identity>>>,
    pub lifetime: Mutex<Duration>,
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
        self.tasks.send(Ok(AttachResponse { news: Some(News::Task(task)) })).unwrap();
    }

    pub fn tell_roots(&self, pem: String) {
        self.tasks.send(Ok(AttachResponse { news: Some(News::Roots(pem)) })).unwrap();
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
                burn_in: None,
            },
            signer: Signer::from_pkcs8(&Signer::generate_pkcs8().unwrap()).unwrap(),
            refusals: Mutex::default(),
            enrolments: Mutex::default(),
            renewals: Mutex::default(),
            lifetime: Duration::from_hours(1).into(),
            authority: Authority::from_pem(&read("issuer.pem"), &read("issuer.key")).unwrap(),
            streams,
        });
        tokio::spawn(plane.clone().accept(listener, tls));
        (plane, attached)
    }

    fn certify(&self, signing_request: &str) -> String {
        let profile = Profile::Member(Identity::Node(self.bootstrap.node_id.clone()));
        self.authority.issue(signing_request, &profile, *self.lifetime.lock()).unwrap()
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
    type FetchReleaseStream = tokio_stream::Once<Result<FetchReleaseResponse, Status>>;
    type ServeTerminalStream = tokio_stream::Empty<Result<ServeTerminalResponse, Status>>;

    async fn fetch_release(
        &self,
        _: Request<FetchReleaseRequest>,
    ) -> Result<Response<Self::FetchReleaseStream>, Status> {
        Ok(Response::new(tokio_stream::once(Ok(FetchReleaseResponse { chunk: RELEASE.into() }))))
    }

    async fn report_burn_in(
        &self,
        _: Request<ReportBurnInRequest>,
    ) -> Result<Response<ReportBurnInResponse>, Status> {
        Err(Status::unimplemented("not scripted"))
    }

    async fn serve_terminal(
        &self,
        _: Request<Streaming<ServeTerminalRequest>>,
    ) -> Result<Response<Self::ServeTerminalStream>, Status> {
        Err(Status::unimplemented("not scripted"))
    }

    async fn enroll(
        &self,
        request: Request<EnrollRequest>,
    ) -> Result<Response<EnrollResponse>, Status> {
        let (plane, request) = (&self.plane, request.into_inner());
        plane.enrolments.lock().push(request.clone());
        if let Some(refusal) = plane.refusals.lock().pop_front() {
            return Err(refusal);
        }
        Ok(Response::new(EnrollResponse {
            certificate: plane.certify(&request.signing_request),
            task_key: plane.signer.public_key().to_vec(),
        }))
    }

    async fn renew(
        &self,
        request: Request<RenewRequest>,
    ) -> Result<Response<RenewResponse>, Status> {
        self.plane.renewals.lock().push(self.peer.clone());
        let certificate = self.plane.certify(&request.get_ref().signing_request);
        Ok(Response::new(RenewResponse { certificate }))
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
