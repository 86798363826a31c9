//! The files in `deploy/prometheus`, under promtool, vmalert, Prometheus and Alertmanager.

use std::fs;

use serde_json::{Value, json};

use crate::{
    daemon::{Daemon, Scratch},
    harness::{BINARY, Stack, cluster::names, text},
    tools,
};

fn shipped(name: &str) -> String {
    fs::read_to_string(tools::in_repository("deploy/prometheus").join(name)).unwrap()
}

#[tokio::test]
async fn every_rule_is_tested_and_passes_and_vmalert_reads_them() {
    let (scratch, rules, tests) = (Scratch::new(), shipped("rules.yml"), shipped("rules.test.yml"));
    let alerts =
        Vec::from_iter(rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")));
    assert!(alerts.len() > 30);
    for name in alerts {
        assert!(tests.contains(&format!("alertname=\"{name}\"")), "{name} has no test");
    }
    let tests = scratch.write("rules.test.yml", &tests);
    let test = async |rules: &str| {
        scratch.write("rules.yml", rules);
        tools::run(tools::command("promtool").args(["test", "rules"]).arg(&tests)).await
    };
    test(&rules.replace("celsius > 80", "celsius > 79")).await.failed("GpuTemperatureHigh");
    test(&rules.replacen("for: 2m", "for: 105s", 1)).await.failed("GpuTemperatureCritical");
    test(&rules).await.succeeded();

    let check = async || {
        tools::run(
            tools::command("vmalert").args(["-dryRun", "-rule"]).arg(scratch.path("rules.yml")),
        )
        .await
    };
    check().await.succeeded();
    scratch.write("rules.yml", &rules.replace("vector(1)", "vector(1"));
    check().await.failed("Watchdog");
}

/// With the shipped intervals. Each wait gives up after a minute, which is the time that the alert has.
#[tokio::test]
async fn xid_79_on_a_worker_reaches_the_portal_and_ends_in_a_whole_cluster_and_a_credit() {
    let mut scratch = Scratch::new();
    let address = format!("127.0.0.1:{}", scratch.port());
    let settings = format!(
        "prometheus.alertmanager = '{address}'\nalert-relay.intake.clients = ['alertmanager']"
    );
    let stack = Stack::start(3, &settings).await;

    let identity = scratch.write(
        "identity.pem",
        &stack.inner.issue_client(BINARY.as_ref(), "alertmanager").await.unwrap(),
    );
    let config = shipped("alertmanager.yml")
        .replace("alert-relay:8032", text(&stack.settings("alert-relay")["intake"]["listen"]))
        .replace("/etc/alertmanager/pki/ca.pem", stack.file("ca").to_str().unwrap())
        .replace("/etc/alertmanager/pki/alertmanager.pem", identity.to_str().unwrap())
        .replace("/etc/alertmanager/pki/alertmanager.key", identity.to_str().unwrap());
    scratch.write("alertmanager.yml", &config);
    let arguments = format!(
        "--config.file=alertmanager.yml --storage.path=data \
         --web.listen-address={address} --cluster.listen-address="
    );
    let alertmanager = Daemon::start("prometheus-alertmanager", &scratch, &arguments).await;
    let is_ready = async || {
        Ok(scratch
            .https()
            .get(format!("http://{address}/-/ready"))
            .send()
            .await?
            .error_for_status()
            .map(drop)?)
    };
    alertmanager.ready(is_ready).await;

    let tenant = stack.onboard("acme", json!({"gpus": 16})).await;
    let cluster = tenant.active_cluster(&stack, json!({"control_plane_flavor": "cpu-32"})).await;
    let worker = cluster.node("workers-1").await;
    let is_scraped = |up: &Value| up.to_string().contains(text(&worker["node_id"]));
    tenant
        .admin
        .until("/api/metrics/prometheus/acme/api/v1/query?query=DCGM_FI_DEV_XID_ERRORS", is_scraped)
        .await;

    let began = std::time::Instant::now();
    stack
        .sim_post(
            &format!("/machines/{}/faults", text(&worker["machine_id"])),
            json!({"kind": "xid", "code": 79}),
        )
        .await;
    let is_ours = |event: &Value| event["data"]["name"] == "GpuFatalXid";
    let heard = stack.await_events("/webhooks/alerts", is_ours).await;
    println!("the portal had the alert after {:.1?}", began.elapsed());
    let alert = &heard.iter().find(|event| is_ours(event)).unwrap()["data"];
    let expected = json!(["CRITICAL", "FIRING", "acme", worker["node_id"], "GPU 0 raised XID 79"]);
    assert_eq!(
        json!(["severity", "status", "tenant_id", "node_id", "summary"].map(|it| &alert[it])),
        expected
    );

    let healed =
        cluster.until(|it| it["state"] == "ACTIVE" && !names(it).contains(&"workers-1")).await;
    assert_eq!(
        (names(&healed), &healed["gpus_total"]),
        (vec!["control-plane-1", "workers-2", "workers-3"], &json!(16))
    );
    stack.operator().await.await_machine(&worker, "QUARANTINED").await;
    stack.await_events("/webhooks/alerts", |event| event["data"]["name"] == "OutageCredited").await;
    let bill = tenant.admin.get("/api/metering/export/csv?tenant_id=acme").await.text.clone();
    assert!(
        bill.lines()
            .any(|row| row.contains("OUTAGE_CREDIT") && row.contains(text(&worker["node_id"]))),
        "{bill}"
    );
}
