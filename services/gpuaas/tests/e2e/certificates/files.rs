//! What cert-manager or an operator does to the files of a running stack.

use std::{fs, time::Duration};

use domain::{Identity, Service};
use pki::{Authority, Key, Leaf, Profile, Root, SigningRequest, files::Pair};
use serde_json::json;

use super::{certificates, on_disk, pids, read};
use crate::harness::{Site, Stack, eventually, text};

const DAY: Duration = Duration::from_hours(24);

/// Gives `pki/NAME.*` a new key and a certificate from the first intermediate.
pub fn reissue(site: &Site, name: &str, profile: &Profile, lifetime: Duration) -> Leaf {
    let dir = site.dir.join("pki");
    let ((chain, issuer_key), key) =
        (Pair::named(&dir, "issuer").read().unwrap(), Key::generate().unwrap());
    let authority = Authority::from_pem(&chain, &issuer_key).unwrap();
    let chain = authority.issue(&key.signing_request().unwrap(), profile, lifetime).unwrap();
    Pair::named(&dir, name).write(&chain, &key.to_pem()).unwrap();
    Leaf::from_pem(&chain).unwrap()
}

async fn await_in_use(site: &Site, service: &str, certificate: &str, leaf: &Leaf) {
    let line = format!(
        "_timestamp_seconds{{certificate=\"{certificate}\"}} {}\n",
        leaf.not_after.timestamp()
    );
    eventually(&line, || async { site.metrics(service).await.contains(&line).then_some(()) }).await;
}

async fn await_complaint(site: &Site, child: &str, complaint: &str) {
    eventually(complaint, || async { site.log(child).contains(complaint).then_some(()) }).await;
}

async fn shown_by_the_api(site: &Site) -> pki::Fingerprint {
    let https = site.inner.portal_https().unwrap().tls_info(true).build().unwrap();
    let reply = https.get(format!("{}/health", text(&site.manifest["api"]))).send().await.unwrap();
    let tls: &reqwest::tls::TlsInfo = reply.extensions().get().unwrap();
    pki::Fingerprint::of(tls.peer_certificate().unwrap())
}

#[tokio::test]
async fn replaced_files_are_used_at_once_and_unusable_ones_never() {
    let stack = Stack::start(1, "").await;
    let (dir, started_with) = (stack.dir.join("pki"), pids(&stack));
    let service = |service| Profile::Member(Identity::Service(service));

    let api = reissue(&stack, "api", &Profile::Server(vec!["127.0.0.1".into()]), DAY);
    await_in_use(&stack, "edge", "api", &api).await;
    assert_eq!(shown_by_the_api(&stack).await, api.fingerprint);
    let relay = reissue(&stack, "alert-relay", &service(Service::AlertRelay), DAY * 2);
    await_in_use(&stack, "alert-relay", "service", &relay).await;

    fs::copy(dir.join("portal.key"), dir.join("api.key")).unwrap();
    await_complaint(&stack, "edge", "the key does not belong to the certificate").await;
    reissue(&stack, "alert-relay", &service(Service::Edge), DAY * 3);
    await_complaint(&stack, "alert-relay", "it names someone else").await;
    await_in_use(&stack, "alert-relay", "service", &relay).await;
    assert_eq!(shown_by_the_api(&stack).await, api.fingerprint);

    let (operator, bundle) = (stack.operator().await, stack.inner.read("pki/ca.pem").unwrap());
    operator.get("/health").await.expect(200);
    fs::write(dir.join("ca.pem"), "cut off").unwrap();
    await_complaint(&stack, "edge", "ca.pem is unusable").await;
    fs::write(dir.join("ca.pem"), bundle).unwrap();
    read(&stack, "/api/alerts/dead-letters").await;
    assert_eq!(pids(&stack), started_with);
}

#[tokio::test]
async fn an_intermediate_under_an_unrelated_root_is_taken_once_that_root_is_in_the_bundle() {
    let stack = Stack::start(1, "").await;
    let (dir, first) = (stack.dir.join("pki"), read(&stack, "/api/pki").await);
    let (root, key) = (Root::generate(DAY * 900).unwrap(), Key::generate().unwrap());
    let request = SigningRequest::from_pem(&key.signing_request().unwrap()).unwrap();
    let chain = root.sign_issuer(&request, DAY * 900).unwrap();
    let (issuer, old_files) =
        (Pair::named(&dir, "issuer"), Pair::named(&dir, "issuer").read().unwrap());
    issuer.write(&chain, &key.to_pem()).unwrap();
    await_complaint(&stack, "site-manager", "does not lead to a trusted root").await;
    assert_eq!(read(&stack, "/api/pki").await["issuer"], first["issuer"]);

    let bundle = format!("{}{}", text(&first["bundle"]), root.certificate().to_pem());
    pki::files::write_public(&dir.join("ca.pem"), &bundle).unwrap();
    let name = Leaf::from_pem(&chain).unwrap().subject;
    for holder in Service::ALL.iter().map(|it| it.name()).chain(["api"]) {
        eventually(holder, || async { (on_disk(&stack, holder).issuer == name).then_some(()) })
            .await;
    }

    // Files that come back from an old secret do not turn the clock back.
    issuer.write(&old_files.0, &old_files.1).unwrap();
    stack.restart("site-manager", rustix::process::Signal::TERM).await;
    let tenant = stack.onboard("rerooted", json!({})).await;
    tenant.active_node(json!({})).await;
    assert_eq!(certificates(&stack, "kind=NODE").await[0]["issuer"], name);
}
