//! Roots and revocations that change under open listeners and connections.

use std::time::Duration;

use domain::{Identity, Service};
use pki::{
    Authority, Credentials, Key, Profile, Root, Roots, SigningRequest,
    tls::{self, Acceptor, ClientCertificate},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::fixture::{Ca, HOUR, assert_refused, meet};

const EDGE: Identity = Identity::Service(Service::Edge);

/// The edge's certificate, from a new intermediate under `root`.
fn edge_under(root: &Root, lifetime: Duration) -> Credentials {
    let [issuer, key] = [(); 2].map(|()| Key::generate().unwrap());
    let request = SigningRequest::from_pem(&issuer.signing_request().unwrap()).unwrap();
    let authority =
        Authority::from_pem(&root.sign_issuer(&request, HOUR).unwrap(), &issuer.to_pem());
    let chain =
        authority.unwrap().issue(&key.signing_request().unwrap(), &Profile::Member(EDGE), lifetime);
    Credentials::from_pem(&chain.unwrap(), &key.to_pem()).unwrap()
}

async fn connect(
    ca: &Ca,
    client: &Credentials,
    roots: &Roots,
) -> (TlsStream<TcpStream>, tls::Stream) {
    let acceptor =
        Acceptor::new(&ca.credentials("api"), roots, ClientCertificate::Required).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let dial =
        TlsConnector::from(ca.client(Some(client))).connect("localhost".try_into().unwrap(), near);
    let (near, (far, _)) =
        tokio::try_join!(dial, acceptor.accept(listener.accept().await.unwrap().0)).unwrap();
    (near, far)
}

async fn is_open((near, far): &mut (TlsStream<TcpStream>, tls::Stream)) -> bool {
    near.write_u8(1).await.unwrap();
    far.read_u8().await.is_ok()
}

#[tokio::test]
async fn a_revocation_ends_that_certificates_connections_and_refuses_new_ones() {
    let ca = Ca::new();
    let (roots, edge, portal) = (ca.roots(), ca.credentials("edge"), ca.credentials("portal"));
    let ((_near, mut idle), mut other) =
        (connect(&ca, &edge, &roots).await, connect(&ca, &portal, &roots).await);
    let server =
        tls::server_config(&ca.credentials("api"), &roots, ClientCertificate::Optional).unwrap();

    let (read, ()) = tokio::join!(biased; idle.read_u8(), async { roots.revoke([edge.leaf().fingerprint].into()) });
    assert!(read.unwrap_err().to_string().contains("no longer trusted"));
    assert!(is_open(&mut other).await);
    assert_refused(meet(&ca.client(Some(&edge)), "localhost", &server).await, "Revoked");
    assert!(edge.is_due(&roots) && !portal.is_due(&roots));

    let wary = tls::client_config(&roots, Some(&portal)).unwrap().into();
    assert_refused(meet(&wary, "edge.gpuaas.internal", &ca.server(&edge)).await, "Revoked");
}

#[tokio::test]
async fn a_new_root_is_accepted_through_its_bridge_and_the_old_one_can_leave() {
    let ca = Ca::new();
    let next = Root::load(ca.dir.path()).unwrap().successor(HOUR).unwrap();
    let (old, new, roots) = (ca.credentials("edge"), edge_under(&next, HOUR), ca.roots());
    let (mut before, mut after) =
        (connect(&ca, &old, &roots).await, connect(&ca, &new, &roots).await);
    assert!(!old.is_due(&roots) && !new.is_due(&roots));
    assert!(roots.vouch_for(&edge_under(&Root::generate(HOUR).unwrap(), HOUR).chain()).is_err());

    next.save(ca.dir.path()).unwrap();
    assert_eq!(Root::load(ca.dir.path()).unwrap().certificate(), next.certificate());
    roots.replace(&ca.read("ca.pem")).unwrap();
    assert!(old.is_due(&roots) && !new.is_due(&roots));
    assert!(is_open(&mut before).await);

    roots.replace("no PEM").unwrap_err();
    roots.replace(&next.certificate().to_pem()).unwrap();
    assert!(!is_open(&mut before).await && is_open(&mut after).await);
    assert!(roots.vouch_for(&old.chain()).is_err());
    assert!(old.is_due(&roots) && !new.is_due(&roots));
    assert!(!Ca::new().credentials("api").is_due(&roots), "another CA's is not ours to renew");
}

#[tokio::test]
async fn only_a_forgiving_listener_lets_an_expired_certificate_through() {
    let ca = Ca::new();
    let lapsed = edge_under(&Root::load(ca.dir.path()).unwrap(), Duration::ZERO);
    while domain::time::now().timestamp() < lapsed.leaf().not_after.timestamp() + 2 {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let attempt = async |grace| {
        let roots = ca.roots().forgiving(grace);
        let server =
            tls::server_config(&ca.credentials("api"), &roots, ClientCertificate::Required);
        meet(&ca.client(Some(&lapsed)), "localhost", &server.unwrap()).await
    };
    assert_refused(attempt(Duration::ZERO).await, "Expired");
    assert_refused(attempt(Duration::from_secs(1)).await, "Expired");
    attempt(HOUR).await.unwrap();
}
