//! One real edge for all tests, in front of the stand-in services.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use devstack::{
    ports::{self, Port},
    testing::eventually,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use pki::{Credentials, Roots, tls::ClientCertificate};
use tokio::{
    net::{TcpListener, TcpStream},
    runtime::Runtime,
    sync::OnceCell,
};
use tokio_rustls::TlsAcceptor;

use crate::backend;

pub const REQUESTS_PER_PRINCIPAL: usize = 50;

pub struct Stack {
    pub portal_url: String,
    pub token_only_url: String,
    pki: PathBuf,
    _ports: [Port; 5],
}

pub async fn stack() -> &'static Stack {
    // A test's own runtime ends with that test.
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    static STACK: OnceCell<Stack> = OnceCell::const_new();
    RUNTIME.spawn(STACK.get_or_init(start)).await.unwrap()
}

async fn start() -> Stack {
    let ports: [Port; 5] = std::array::from_fn(|_| ports::pick().unwrap());
    let [portal, token_only, grpc, admin, closed] =
        ports.each_ref().map(|port| format!("127.0.0.1:{}", port.number()));
    let pki = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("edge-{}", ports[0].number()));
    let _ = fs::remove_dir_all(&pki);
    pki::init(&pki, &["127.0.0.1".to_owned()]).unwrap();

    let auth = serve_backend(&pki, "orbiter-auth").await;
    let nodes = serve_backend(&pki, "baremetal-manager").await;
    let metering = serve_backend(&pki, "orbiter-metering").await;
    let settings = format!(
        r#"
        api = {{ listen = "{portal}", token_only_listen = "{token_only}" }}
        rate_limit = {{ per_principal = {REQUESTS_PER_PRINCIPAL}, window = "10years" }}
        redis.url = "redis://{closed}"
        [mesh]
        listen = "{grpc}"
        admin_listen = "{admin}"
        pki_dir = {pki:?}
        log = "off"
        [mesh.peers]
        orbiter_auth = "{auth}"
        baremetal_manager = "{nodes}"
        orbiter_metering = "{metering}"
        compass_orchestrator = "{closed}"
        storage_plugin = "{closed}"
        site_manager = "{closed}"
        "#
    );
    let config = toml::from_str(&settings).unwrap();
    tokio::spawn(async { edge::serve(config).await.unwrap() });
    eventually("the edge listens", || async { TcpStream::connect(&admin).await.ok() }).await;
    Stack {
        portal_url: format!("https://{portal}"),
        token_only_url: format!("https://{token_only}"),
        pki,
        _ports: ports,
    }
}

async fn serve_backend(pki: &Path, name: &str) -> String {
    let read = |file: &str| fs::read_to_string(pki.join(file)).unwrap();
    let (chain, key) = (read(&format!("{name}.pem")), read(&format!("{name}.key")));
    let tls = pki::tls::server_config(
        &Credentials::from_pem(&chain, &key).unwrap(),
        &Roots::from_pem(&read("ca.pem")).unwrap(),
        ClientCertificate::Required,
    );
    let acceptor = TlsAcceptor::from(tls.unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        loop {
            let (tcp, _) = listener.accept().await.unwrap();
            tcp.set_nodelay(true).unwrap();
            let stream = TokioIo::new(acceptor.accept(tcp).await.unwrap());
            let service = TowerToHyperService::new(backend::router());
            tokio::spawn(async {
                auto::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await
            });
        }
    });
    address
}

impl Stack {
    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.pki.join(file)).unwrap()
    }

    /// The typed client, as the portal.
    pub fn client(&self, token: &str) -> client::Client {
        let builder = client::Client::builder(&self.portal_url)
            .trust(&self.read("ca.pem"))
            .identity(&self.read("portal.pem"), &self.read("portal.key"));
        builder.build().unwrap().with_token(token)
    }

    /// A plain HTTP client that shows the named certificate.
    pub fn http(&self, certificate: Option<&str>) -> reqwest::ClientBuilder {
        let roots = reqwest::Certificate::from_pem(self.read("ca.pem").as_bytes()).unwrap();
        let builder = reqwest::Client::builder().no_proxy().tls_certs_only([roots]);
        let Some(name) = certificate else { return builder };
        let pem = self.read(&format!("{name}.pem")) + &self.read(&format!("{name}.key"));
        builder.identity(reqwest::Identity::from_pem(pem.as_bytes()).unwrap())
    }

    /// A plain request from the portal, such as `"GET /health"`.
    pub fn request(&self, line: &str) -> reqwest::RequestBuilder {
        let (method, path) = line.split_once(' ').unwrap();
        let http = self.http(Some("portal")).build().unwrap();
        http.request(method.parse().unwrap(), format!("{}{path}", self.portal_url))
    }
}
