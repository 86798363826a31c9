//! What happens when time runs out.

use std::time::Duration;

use domain::{Identity, Service};
use pki::Profile;
use serde_json::json;

use super::{certificates, files::reissue, on_disk, pids, read};
use crate::harness::{Site, Stack, eventually, text};

fn lapse(site: &Site, service: Service) -> pki::Leaf {
    reissue(site, service.name(), &Profile::Member(Identity::Service(service)), Duration::ZERO)
}

async fn await_late(leaf: &pki::Leaf, seconds: i64) {
    eventually("the expiry", || async {
        (domain::time::now().timestamp() > leaf.not_after.timestamp() + seconds).then_some(())
    })
    .await;
}

#[tokio::test]
async fn services_that_were_all_down_past_their_expiry_come_back_by_themselves() {
    let stack = Stack::start(1, "").await;
    let outages: Vec<_> =
        Service::ALL.iter().map(|service| stack.take_down(service.name())).collect();
    let mut lapsed: Vec<_> = Service::ALL.iter().map(|&service| lapse(&stack, service)).collect();
    lapsed.push(reissue(&stack, "api", &Profile::Server(vec!["127.0.0.1".into()]), Duration::ZERO));
    await_late(lapsed.last().unwrap(), 0).await;

    futures::future::join_all(outages.into_iter().map(|outage| outage.end())).await;
    for (service, lapsed) in Service::ALL.iter().map(|it| it.name()).zip(&lapsed) {
        eventually(service, || stack.admin(service, "/health")).await;
        let renewed = on_disk(&stack, service);
        assert!(renewed.key == lapsed.key && !renewed.has_expired(), "{service}");
    }
    let operator = stack.operator().await;
    for path in ["/api/pki", "/api/baremetal-manager/flavors"] {
        eventually(path, || async { (operator.get(path).await.status == 200).then_some(()) }).await;
    }
}

#[tokio::test]
async fn past_the_grace_period_a_service_refuses_to_start_and_says_what_to_do() {
    let stack = Stack::start(1, "[site-manager.authority]\ngrace = \"1s\"").await;
    let outage = stack.take_down("alert-relay");
    await_late(&lapse(&stack, Service::AlertRelay), 1).await;
    outage.end().await;
    eventually("the refusal", || async {
        stack.log("alert-relay").contains("`gpuaas pki issue`").then_some(())
    })
    .await;
    assert_eq!(stack.log("alert-relay").matches("\"serving\"").count(), 1);

    let profile = Profile::Member(Identity::Service(Service::AlertRelay));
    reissue(&stack, "alert-relay", &profile, Duration::from_hours(1));
    eventually("alert-relay", || stack.admin("alert-relay", "/health")).await;
}

#[tokio::test]
async fn the_intermediate_and_the_root_rotate_and_retire_with_nobody_asking() {
    let overrides = r#"
        [site-manager.lifetimes]
        issuer = "45s"
        root = "80s"
        [site-manager.authority]
        root_overlap = "1s"
    "#;
    let stack = Stack::start(1, overrides).await;
    let (first, started_with) = (read(&stack, "/api/pki").await, pids(&stack));
    let first_root = &first["roots"][0]["root_id"];
    let retired = || async {
        let roots = read(&stack, "/api/pki").await["roots"].take();
        Ok(roots
            .as_array()
            .unwrap()
            .iter()
            .all(|root| root["root_id"] != *first_root)
            .then_some(()))
    };
    loadtest::wait::until("the first root to go", Duration::from_mins(3), retired).await.unwrap();

    for action in ["RotateIssuer", "RotateRoot", "RetireRoot"] {
        eventually(action, || async {
            let records = read(&stack, &format!("/api/audit/records?action={action}")).await;
            records["items"].get(0).cloned()
        })
        .await;
    }
    stack.onboard("timeless", json!({})).await.active_node(json!({})).await;
    assert_eq!(pids(&stack), started_with);
}

#[tokio::test]
async fn the_inventory_and_the_metrics_know_every_first_certificate() {
    let site = Site::shared().await;
    for name in Service::ALL.iter().map(|it| it.name()).chain(["api", "portal"]) {
        let leaf = on_disk(&site, name);
        let found = certificates(&site, &format!("serial={}", leaf.serial)).await;
        assert_eq!(text(&found[0]["certificate_id"]), leaf.fingerprint.to_string());
    }
    let metrics = site.metrics("site-manager").await;
    for (metric, name) in [
        ("gpuaas_issued_certificate_expiry_timestamp_seconds{kind=\"portal\"}", "portal"),
        ("gpuaas_authority_expiry_timestamp_seconds{role=\"issuer\"}", "issuer"),
        ("gpuaas_authority_expiry_timestamp_seconds{role=\"root\"}", "ca"),
    ] {
        let line = format!("{metric} {}\n", on_disk(&site, name).not_after.timestamp());
        assert!(metrics.contains(&line), "{line}");
    }

    let tenant = site.onboard("inventoried", json!({})).await;
    let node = tenant.active_node(json!({})).await;
    let filter = format!("holder=spiffe://gpuaas/node/{}", text(&node["node_id"]));
    assert_eq!(certificates(&site, &filter).await[0]["state"], "VALID");
    tenant.release(&node).await;
    eventually("the lease's end", || async {
        (certificates(&site, &filter).await[0]["state"] == "LEASE_ENDED").then_some(())
    })
    .await;
}
