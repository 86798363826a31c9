use std::time::Duration;

use domain::{Code, Error, Identity, NodeId, Result, Service, time};
use mesh::Peer;
use pki::{Authority, Credentials, Key, Leaf};
use proto::site::v1::{
    IssueNodeCertificateRequest, RenewCertificateRequest,
    certificate_service_server::CertificateService,
};
use site_manager::{api::CertificateApi, config::Certificates, store::Inventory};
use sqlx::PgPool;
use store::Sealer;
use tonic::Request;

const MANAGER: Identity = Identity::Service(Service::BaremetalManager);
const LIFETIMES: Certificates = Certificates {
    service_lifetime: Duration::from_hours(1),
    node_lifetime: Duration::from_hours(5),
};

struct Ca {
    api: CertificateApi,
    pool: PgPool,
}

impl Ca {
    async fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        pki::init(dir.path(), &["localhost".into()]).unwrap();
        let read = |name| pki::files::read(&dir.path().join(name)).unwrap();
        let authority = Authority::from_pem(&read("issuer.pem"), &read("issuer.key")).unwrap();

        let url = devstack::testing::postgres().await;
        let config = store::Config::new(url.clone(), Sealer::generate_key().unwrap());
        let inventory = Inventory::open(&config).await.unwrap();
        let pool = PgPool::connect(&url).await.unwrap();
        Self { api: CertificateApi::new(authority, LIFETIMES, inventory), pool }
    }

    async fn renew(&self, caller: Option<Identity>, signing_request: &str) -> Result<String> {
        let request = RenewCertificateRequest { signing_request: signing_request.into() };
        Ok(self.api.renew_certificate(from(caller, request)).await?.into_inner().chain)
    }

    async fn enrol(&self, node_id: &str, signing_request: &str) -> Result<String> {
        let (node_id, signing_request) = (node_id.into(), signing_request.into());
        let request = from(Some(MANAGER), IssueNodeCertificateRequest { node_id, signing_request });
        Ok(self.api.issue_node_certificate(request).await?.into_inner().chain)
    }

    /// The serial, the holder and the requester of each certificate.
    async fn inventory(&self) -> Vec<(String, String, String)> {
        let all = "SELECT serial, identity, requested_by FROM certificates ORDER BY issued_at";
        sqlx::query_as(all).fetch_all(&self.pool).await.unwrap()
    }
}

fn from<M>(identity: Option<Identity>, message: M) -> Request<M> {
    let mut request = Request::new(message);
    let address = mesh::config::loopback(0);
    request.extensions_mut().insert(Peer { address, certified: identity.is_some(), identity });
    request
}

fn minutes_left(leaf: &Leaf) -> i64 {
    (leaf.not_after - time::now()).num_minutes() + 1
}

#[tokio::test]
async fn a_service_renews_as_itself_and_each_certificate_is_recorded() {
    let (ca, key) = (Ca::start().await, Key::generate().unwrap());
    let edge = Identity::Service(Service::Edge);
    let mut expected = Vec::new();
    for _ in 0..2 {
        let chain = ca.renew(Some(edge.clone()), &key.signing_request().unwrap()).await.unwrap();
        let leaf = Credentials::from_pem(&chain, &key.to_pem()).unwrap().leaf().unwrap();
        assert_eq!((leaf.identity.as_ref(), minutes_left(&leaf)), (Some(&edge), 60));
        expected.push((leaf.serial, edge.to_string(), edge.to_string()));
    }
    assert_eq!(ca.inventory().await, expected);
}

#[tokio::test]
async fn a_node_gets_the_identity_of_its_lease() {
    let (ca, node_id) = (Ca::start().await, NodeId::generate());
    let signing_request = Key::generate().unwrap().signing_request().unwrap();
    let leaf =
        Leaf::from_pem(&ca.enrol(node_id.as_str(), &signing_request).await.unwrap()).unwrap();
    let node = Identity::Node(node_id);
    assert_eq!((leaf.identity.as_ref(), minutes_left(&leaf)), (Some(&node), 300));
    assert_eq!(ca.inventory().await, [(leaf.serial, node.to_string(), MANAGER.to_string())]);
}

#[tokio::test]
async fn a_refusal_names_its_cause_and_records_nothing() {
    let (ca, node_id) = (Ca::start().await, NodeId::generate());
    let good = Key::generate().unwrap().signing_request().unwrap();
    let node = Identity::Node(node_id.clone());
    for (outcome, code, cause) in [
        (ca.renew(Some(MANAGER), "").await, Code::InvalidArgument, "signing_request"),
        (ca.enrol(node_id.as_str(), &good[..99]).await, Code::InvalidArgument, "signing_request"),
        (ca.enrol("../service/edge", &good).await, Code::InvalidArgument, "node_id"),
        (ca.renew(Some(node), &good).await, Code::Forbidden, "may not"),
        (ca.renew(Some(Identity::Portal), &good).await, Code::Forbidden, "may not"),
        (ca.renew(None, &good).await, Code::Unauthenticated, "certificate"),
    ] {
        let error: Error = outcome.unwrap_err();
        assert!(error.code == code && error.detail.contains(cause), "{error:?}");
    }
    assert_eq!(ca.inventory().await, []);
}
