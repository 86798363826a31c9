use std::time::Duration;

use domain::{Identity, Service};
use pki::{Authority, Key, Profile, files::Pair};
use rustix::process::Signal;
use serde_json::json;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::{certificates, files::reissue, on_disk, read};
use crate::{
    harness::{Site, Stack, eventually, text},
    mesh::dial,
};

pub async fn revoke(site: &Site, certificate_id: &str) {
    let path = format!("/api/pki/certificates/{certificate_id}/revoke");
    let revoked = site.operator().await.post(&path, &json!({"reason": "copied"})).await.expect(200);
    assert_eq!([&revoked["state"], &revoked["revocation_reason"]], ["REVOKED", "copied"]);
}

async fn admits(site: &Site, service: Service, name: &str) -> bool {
    HealthClient::new(dial(site, service, Some(name)))
        .check(HealthCheckRequest::default())
        .await
        .is_ok()
}

#[tokio::test]
async fn a_revoked_service_is_cut_off_everywhere_and_stays_so_while_the_ca_is_down() {
    let stack = Stack::start(1, "").await;
    let others = || Service::ALL.iter().copied().filter(|&it| it != Service::AlertRelay);
    let mut streams = Vec::new();
    for service in others() {
        let mut health = HealthClient::new(dial(&stack, service, Some("alert-relay")));
        let mut stream = health.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
        stream.message().await.unwrap().unwrap();
        streams.push(stream);
    }
    read(&stack, "/api/alerts/dead-letters").await;

    revoke(&stack, &on_disk(&stack, "alert-relay").fingerprint.to_string()).await;
    for (service, mut stream) in others().zip(streams) {
        let ended = tokio::time::timeout(Duration::from_secs(60), stream.message());
        assert!(ended.await.unwrap().is_err(), "{service}");
        assert!(!admits(&stack, service, "alert-relay").await, "{service}");
        assert!(admits(&stack, service, "storage-plugin").await, "{service}");
    }
    // Nor does anyone call it any more.
    stack.operator().await.get("/api/alerts/dead-letters").await.expect(503);

    let outage = stack.take_down("site-manager");
    stack.restart("orbiter-metering", Signal::KILL).await;
    assert!(!admits(&stack, Service::OrbiterMetering, "alert-relay").await);
    assert!(admits(&stack, Service::OrbiterMetering, "storage-plugin").await);
    outage.end().await;
}

#[tokio::test]
async fn a_key_from_an_outside_tool_is_listed_and_stays_revoked_when_the_tool_signs_it_again() {
    let stack = Stack::start(1, "[alert-relay]\nmesh.renew = false").await;
    let (relay, day) =
        (Profile::Member(Identity::Service(Service::AlertRelay)), Duration::from_hours(24));
    let outside = reissue(&stack, "alert-relay", &relay, day);
    eventually("the inventory to learn of it", || async {
        certificates(&stack, &format!("serial={}", outside.serial)).await.pop()
    })
    .await;

    let dir = stack.dir.join("pki");
    let [(chain, issuer_key), (_, key)] =
        ["issuer", "alert-relay"].map(|name| Pair::named(&dir, name).read().unwrap());
    let request = Key::from_pem(&key).unwrap().signing_request().unwrap();
    let again = Authority::from_pem(&chain, &issuer_key).unwrap().issue(&request, &relay, day);
    Pair::named(&dir, "copy").write(&again.unwrap(), &key).unwrap();
    assert!(admits(&stack, Service::OrbiterAuth, "copy").await);

    revoke(&stack, &outside.fingerprint.to_string()).await;
    eventually("the copy to be refused", || async {
        (!admits(&stack, Service::OrbiterAuth, "copy").await).then_some(())
    })
    .await;
}

#[tokio::test]
async fn site_manager_replaces_its_own_revoked_certificates_and_a_revoked_portal_is_refused() {
    let stack = Stack::start_replicated(2, 1, "").await;
    let own = on_disk(&stack, "site-manager");
    let listeners = certificates(&stack, "kind=SITE_SERVER").await;
    revoke(&stack, text(&listeners[0]["certificate_id"])).await;
    let operator = stack.operator().await;
    // The answer may be lost, since the edge hangs up on the revoked server.
    operator.post(&format!("/api/pki/certificates/{}/revoke", own.fingerprint), &json!({})).await;
    eventually("a new key", || async {
        (on_disk(&stack, "site-manager").key != own.key).then_some(())
    })
    .await;
    eventually("both to be replaced", || async {
        let valid = operator.get("/api/pki/certificates?kind=SITE_SERVER&state=VALID").await;
        let valid = Some(valid).filter(|it| it.status == 200)?.expect(200);
        (valid["items"].as_array()?.len() == listeners.len()).then_some(())
    })
    .await;

    let edges: Vec<_> =
        stack.manifest["edges"].as_array().unwrap().iter().map(|it| operator.at(it)).collect();
    let portal = format!("/api/pki/certificates/{}/revoke", on_disk(&stack, "portal").fingerprint);
    for edge in &edges {
        edge.get("/health").await.expect(200);
    }
    eventually("the revocation", || async {
        let answer = operator.try_send(reqwest::Method::POST, &portal, "{}").await;
        answer.map_or(true, |it| it.status == 200).then_some(())
    })
    .await;
    for edge in &edges {
        eventually("the edge to refuse the portal", || async {
            let refusal = edge.try_send(reqwest::Method::GET, "/health", "").await.err()?;
            domain::chain(&refusal).contains("CertificateRevoked").then_some(())
        })
        .await;
    }
}
