//! The listener, and the conventions that hold on every route.

use std::sync::Arc;

use reqwest::Method;
use rustls::{
    CipherSuite, ClientConfig, RootCertStore, SupportedProtocolVersion,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, pem::PemObject},
    version::{TLS12, TLS13},
};
use serde_json::json;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::harness::{Site, Stack, eventually, text};

#[tokio::test]
async fn the_listener_admits_only_the_portals_certificate() {
    let site = Site::shared().await;
    let token = site.token("platform", json!({"roles": ["Platform Super Admin"]})).await;
    for client in [site.https(), site.https().identity(site.identity("alert-relay"))] {
        let answer = site.api(client).bearing(&token).get("/api/tenants").await;
        answer.refused(401, "UNAUTHENTICATED", "certificate");
    }
    site.portal().bearing(&token).get("/api/tenants").await.expect(200);
}

#[tokio::test]
async fn it_speaks_tls_13_and_one_cipher_of_tls_12() {
    let site = Site::shared().await;
    let handshake = async |version: &'static SupportedProtocolVersion, without: CipherSuite| {
        let mut provider = default_provider();
        provider.cipher_suites.retain(|suite| suite.suite() != without);
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(site.file("ca")).unwrap()).unwrap();
        let config = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let tcp =
            TcpStream::connect(&text(&site.manifest["api"])["https://".len()..]).await.unwrap();
        let tls =
            TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), tcp);
        tls.await.ok()?.get_ref().1.negotiated_cipher_suite().map(|suite| suite.suite())
    };
    let (portals, unused) =
        (CipherSuite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, CipherSuite::TLS_NULL_WITH_NULL_NULL);
    assert!(handshake(&TLS13, unused).await.is_some());
    assert_eq!(handshake(&TLS12, unused).await, Some(portals));
    assert_eq!(handshake(&TLS12, portals).await, None);
}

#[tokio::test]
async fn every_answer_carries_hsts_and_a_correlation_id() {
    let site = Site::shared().await;
    let portal = site.portal();
    for (path, status) in [("/health", 200), ("/version", 200), ("/api/tenants", 401), ("/no", 404)]
    {
        let answer = portal.get(path).await;
        answer.expect(status);
        assert!(answer.header("strict-transport-security").unwrap().starts_with("max-age="));
        assert!(!answer.header("x-correlation-id").unwrap().is_empty());
        let echoed = portal.with("x-correlation-id", "mine-1").get(path).await;
        assert_eq!(echoed.header("x-correlation-id"), Some("mine-1"));
    }
}

#[tokio::test]
async fn every_documented_route_is_served_and_needs_a_token() {
    let site = Site::shared().await;
    let portal = site.portal();
    let document = portal.get("/openapi.json").await.expect(200);
    let paths = document["paths"].as_object().unwrap();
    assert!(paths.contains_key("/api/baremetal-manager/{node_id}/release"));
    for (path, operations) in paths.iter().filter(|(path, _)| path.starts_with("/api/")) {
        for method in operations.as_object().unwrap().keys() {
            let method = Method::from_bytes(method.to_uppercase().as_bytes()).unwrap();
            let answer = portal.send(method, &path.replace(['{', '}'], ""), "").await;
            answer.refused(401, "UNAUTHENTICATED", "token");
        }
    }
}

#[tokio::test]
async fn a_caller_past_the_rate_limit_is_told_when_to_return() {
    let stack = Stack::start(1, "edge.rate_limit.per_tenant = 5").await;
    let tenant = stack.onboard("chatty", json!({})).await;
    let limited = eventually("a 429", || async {
        let burst = (0..12).map(|_| tenant.admin.get("/api/tenants/chatty"));
        futures::future::join_all(burst).await.into_iter().find(|answer| answer.status != 200)
    })
    .await;
    limited.refused(429, "RATE_LIMITED", "");
    assert!(limited.header("retry-after").unwrap().parse::<u32>().unwrap() >= 1);
    stack.operator().await.get("/api/tenants/chatty").await.expect(200);
}
