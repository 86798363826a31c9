//! GPU metrics and alerts, from the simulator's exporters through a real Prometheus.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{assert_has, assert_signed, watched};
use crate::harness::{Site, Tenant, alerts::alert, eventually, text};

async fn set_load(site: &Site, node: &Value, load: Value) {
    site.sim_post(&format!("/machines/{}/load", text(&node["machine_id"])), load).await;
}

/// A tenant's series, once each of its eight GPUs has a point that is as wanted.
async fn await_series(tenant: &Tenant, wanted: impl Fn(&Value) -> bool) -> Vec<Value> {
    let path = format!("/api/metrics/gpu/{}", tenant.id);
    eventually(&path, || async {
        let series = tenant.admin.items(&path).await;
        let has_point = |it: &&Value| it["points"].as_array().unwrap().iter().any(&wanted);
        (series.iter().filter(has_point).count() == 8).then_some(series)
    })
    .await
}

/// An alert on this node, and the first call at `path` that carried it.
async fn await_alert(site: &Site, node: &Value, path: &str, name: &str) -> (Value, Value) {
    eventually(&format!("{name} at {path}"), || async {
        let mut calls = site.webhooks(text(&node["node_id"])).await.into_iter();
        let call = calls.find(|it| it["path"] == path && it["event"]["data"]["name"] == name)?;
        Some((call["event"]["data"].clone(), call))
    })
    .await
}

async fn await_prometheus(site: &Site, route: &str, wanted: impl Fn(&Value) -> bool) {
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let base = text(&site.manifest["prometheus"]).trim_end_matches('/');
    eventually(route, || async {
        let answer = http.get(format!("{base}/api/v1/{route}")).send().await.ok()?;
        wanted(&answer.json::<Value>().await.ok()?["data"]).then_some(())
    })
    .await;
}

#[tokio::test]
async fn gpu_metrics_have_a_series_for_each_of_the_tenants_gpus() {
    let site = watched().await;
    let tenant = site.onboard("charted", json!({})).await;
    let node = tenant.active_node(json!({})).await;
    set_load(&site, &node, json!({"gpu": 80})).await;

    let series = await_series(&tenant, |point| point["utilization_percent"] == 80.0).await;
    assert_eq!(series.len(), 8);
    for (index, gpu) in series.iter().enumerate() {
        assert_eq!((&gpu["node_id"], text(&gpu["gpu"])), (&node["node_id"], &*index.to_string()));
        assert_has(&gpu["points"][0], "time memory_percent temperature_celsius power_watts");
    }
    tenant.release(&node).await;
}

#[tokio::test]
async fn a_subscriber_gets_its_tenants_alerts_signed_with_its_own_secret() {
    let site = Site::shared().await;
    let tenant = site.onboard("paged", json!({})).await;
    let node = tenant.active_node(json!({})).await;
    let terms = json!({"tenant_id": "paged", "min_severity": "CRITICAL"});
    let subscription = site.subscribe(&site.operator().await, (200, "paged"), terms).await;
    assert_has(&subscription, "subscription_id secret");

    let mild = alert("Warm", &node, json!({"severity": "warning"}));
    site.intake().await.send(&[mild, alert("Hot", &node, Value::Null)]).await.unwrap();
    let (_, call) = await_alert(&site, &node, "/subscribers/200/paged", "Hot").await;
    assert_signed(&call, &subscription["secret"]);
    await_alert(&site, &node, "/ccp/webhooks/alerts", "Warm").await;
    assert_eq!(site.await_events("/200/paged", |_| true).await.len(), 1, "it takes no warning");
    tenant.release(&node).await;
}

/// Each wait gives up after a minute, which is the time that an alert has.
#[tokio::test]
async fn an_overheated_gpu_alerts_the_portal_until_it_cools() {
    let site = watched().await;
    let tenant = site.onboard("heated", json!({})).await;
    let node = tenant.active_node(json!({})).await;
    await_series(&tenant, |_| true).await;

    // promtool tests the rule's two minutes of hold time, so they are not sat out here.
    let rules = site.dir.join("config/rules.yml");
    let shipped = fs::read_to_string(&rules).unwrap();
    let hold = |time: &str| format!("celsius > 90\n        for: {time}");
    assert!(shipped.contains(&hold("2m")));
    fs::write(&rules, shipped.replace(&hold("2m"), &hold("2s"))).unwrap();
    site.signal("prometheus", Signal::HUP);
    // A reload forgets where alerts go for some seconds, and one that is dropped waits a minute.
    let is_quick = |it: &Value| it["name"] == "GpuTemperatureCritical" && it["duration"] == 2;
    await_prometheus(&site, "rules", |data| {
        let groups = data["groups"].as_array().unwrap().iter();
        groups.flat_map(|group| group["rules"].as_array().unwrap()).any(is_quick)
    })
    .await;
    await_prometheus(&site, "alertmanagers", |it| it["activeAlertmanagers"][0].is_object()).await;

    set_load(&site, &node, json!({"overheat": 61})).await;
    let (alert, call) =
        await_alert(&site, &node, "/ccp/webhooks/alerts", "GpuTemperatureCritical").await;
    assert_signed(&call, &site.manifest["webhook_secret"]);
    let told = ["severity", "status", "tenant_id"].map(|field| text(&alert[field]));
    assert_eq!(told, ["CRITICAL", "FIRING", "heated"]);
    assert!(text(&alert["summary"]).ends_with("is at 91 °C"), "{alert}");

    set_load(&site, &node, json!({"overheat": 0})).await;
    let has_ended = |it: &Value| {
        it["data"]["alert_id"] == alert["alert_id"] && it["data"]["status"] == "RESOLVED"
    };
    site.await_events("/ccp/webhooks/alerts", has_ended).await;
    tenant.release(&node).await;
}
