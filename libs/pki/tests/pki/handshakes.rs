use std::sync::Arc;

use domain::{Identity, NodeId, Service};
use pki::{
    Credentials, Key,
    tls::{self, ClientCertificate},
};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::{CryptoProvider, aws_lc_rs, aws_lc_rs::cipher_suite},
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

use crate::fixture::{Ca, assert_refused, meet};

const EDGE: Identity = Identity::Service(Service::Edge);
const AUTH: Identity = Identity::Service(Service::OrbiterAuth);
const AUTH_NAME: &str = "orbiter-auth.gpuaas.internal";

fn node(ca: &Ca, node_id: &NodeId) -> Credentials {
    let key = Key::generate().unwrap();
    Credentials::from_pem(&ca.issue(&key, Identity::Node(node_id.clone())), &key.to_pem()).unwrap()
}

#[tokio::test]
async fn each_side_learns_who_the_other_is() {
    let (ca, node_id) = (Ca::new(), NodeId::generate());
    let server = ca.server(&ca.credentials("orbiter-auth"));
    for (credentials, identity) in [
        (ca.credentials("edge"), EDGE),
        (ca.credentials("portal"), Identity::Portal),
        (node(&ca, &node_id), Identity::Node(node_id)),
    ] {
        let met = meet(&ca.client(Some(&credentials)), AUTH_NAME, &server).await.unwrap();
        assert_eq!((met.client, met.server), (Some(identity), Some(AUTH)));
    }
}

#[tokio::test]
async fn a_client_certificate_may_be_optional_but_is_always_verified() {
    let (ca, foreign) = (Ca::new(), Ca::new());
    let own = ca.credentials("orbiter-auth");
    let required = ca.server(&own);
    let optional = tls::server_config(&own, &ca.roots(), ClientCertificate::Optional).unwrap();

    assert_refused(meet(&ca.client(None), AUTH_NAME, &required).await, "NoCertificatesPresented");
    assert_eq!(meet(&ca.client(None), AUTH_NAME, &optional).await.unwrap().client, None);
    for server in [required, optional] {
        // One is from another authority, and the other is for servers only.
        for credentials in [foreign.credentials("edge"), ca.credentials("api")] {
            let outcome = meet(&ca.client(Some(&credentials)), AUTH_NAME, &server).await;
            assert_refused(outcome, "InvalidCertificate");
        }
    }
}

#[tokio::test]
async fn only_the_named_service_is_accepted_as_the_server() {
    let (ca, foreign) = (Ca::new(), Ca::new());
    let client = ca.client(Some(&ca.credentials("edge")));
    for (impostor, cause) in [
        (ca.credentials("alert-relay"), "NotValidForName"),
        (ca.credentials("api"), "NotValidForName"),
        (node(&ca, &NodeId::generate()), "InvalidPurpose"),
        (ca.credentials("portal"), "InvalidPurpose"),
        (foreign.credentials("orbiter-auth"), "InvalidCertificate"),
    ] {
        assert_refused(meet(&client, AUTH_NAME, &ca.server(&impostor)).await, cause);
    }
}

#[tokio::test]
async fn a_channel_checks_the_service_whatever_address_it_dials() {
    let ca = Ca::new();
    let acceptor = TlsAcceptor::from(ca.server(&ca.credentials("orbiter-auth")));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let edge = ca.credentials("edge");

    for (expected, caller) in [(Service::OrbiterAuth, Some(EDGE)), (Service::SiteManager, None)] {
        let channel = tls::channel(&address, expected, &ca.roots(), Some(&edge)).unwrap();
        let call = tokio::spawn(channel.oneshot(http::Request::new(tonic::body::Body::empty())));
        let accepted = acceptor.accept(listener.accept().await.unwrap().0).await;
        assert_eq!(accepted.ok().and_then(|tls| tls::peer_identity(tls.get_ref().1)), caller);
        call.abort();
    }
    assert!(tls::channel("127.0.0.1", Service::Edge, &ca.roots(), None).is_err());
}

#[tokio::test]
async fn a_renewal_shows_at_the_next_handshake() {
    let ca = Ca::new();
    let (edge, auth) = (ca.credentials("edge"), ca.credentials("orbiter-auth"));
    let (client, server) = (ca.client(Some(&edge)), ca.server(&auth));
    meet(&client, AUTH_NAME, &server).await.unwrap();

    let chains = [ca.issue(&ca.key("edge"), EDGE), ca.issue(&ca.key("orbiter-auth"), AUTH)];
    edge.renew(&chains[0]).unwrap();
    auth.renew(&chains[1]).unwrap();
    // A chain for another key, or none at all, leaves the good one in place.
    assert!(auth.renew(&chains[0]).is_err());
    assert!(auth.renew("").is_err());

    let met = meet(&client, AUTH_NAME, &server).await.unwrap();
    let leaves = chains.map(|chain| CertificateDer::from_pem_slice(chain.as_bytes()).unwrap());
    assert_eq!([met.client_leaf, met.server_leaf], leaves.map(|leaf| Some(leaf.to_vec())));
}

#[tokio::test]
async fn tls_1_2_is_spoken_with_the_portals_cipher_only() {
    let ca = Ca::new();
    let api = ca.credentials("api");
    let server = tls::server_config(&api, &ca.roots(), ClientCertificate::Optional).unwrap();
    let offering = |suite| {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(ca.read("ca.pem").as_bytes()).unwrap()).unwrap();
        let provider =
            CryptoProvider { cipher_suites: vec![suite], ..aws_lc_rs::default_provider() };
        let builder = ClientConfig::builder_with_provider(Arc::new(provider));
        let builder = builder.with_protocol_versions(&[&rustls::version::TLS12]).unwrap();
        Arc::new(builder.with_root_certificates(roots).with_no_client_auth())
    };
    let portal = offering(cipher_suite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384);
    for host in ["localhost", "127.0.0.1"] {
        assert_eq!(meet(&portal, host, &server).await.unwrap().server, None);
    }
    let other = offering(cipher_suite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256);
    assert_refused(meet(&other, "localhost", &server).await, "NoCipherSuitesInCommon");
}
