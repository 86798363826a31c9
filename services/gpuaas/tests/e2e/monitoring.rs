//! A real Prometheus finds each node through discovery, and scrapes its exporters. Tenants read
//! the result through the edge.

use domain::Service;
use reqwest::{ClientBuilder, Identity, StatusCode};
use serde_json::{Value, json};

use crate::harness::{BINARY, Site, Stack, Tenant, eventually, text};

/// `None` if the handshake is refused.
async fn discover(site: &Site, client: ClientBuilder) -> Option<(StatusCode, String)> {
    let settings = site.settings("baremetal-manager");
    let address: std::net::SocketAddr = text(&settings["discovery"]["listen"]).parse().unwrap();
    let name = Service::BaremetalManager.dns_name();
    let client = client.resolve(&name, address).build().unwrap();
    let reply =
        client.get(format!("https://{name}:{}/targets", address.port())).send().await.ok()?;
    Some((reply.status(), reply.text().await.unwrap()))
}

/// The labels of a node's targets.
async fn targets(site: &Site, prometheus: Identity, node: &Value) -> Vec<Value> {
    let (status, list) = discover(site, site.https().identity(prometheus)).await.unwrap();
    assert_eq!(status, 200, "{list}");
    let list: Vec<Value> = serde_json::from_str(&list).unwrap();
    let labels = list.into_iter().map(|mut target| target["labels"].take());
    labels.filter(|labels| labels["node_id"] == node["node_id"]).collect()
}

fn pem(chain: &str, key: &str) -> Identity {
    Identity::from_pem([chain, key].concat().as_bytes()).unwrap()
}

async fn issue_client(site: &Site, name: &str) -> Identity {
    pem(&site.inner.issue_client(BINARY.as_ref(), name).await.unwrap(), "")
}

/// Waits until a node has `count` present series that `matchers` select, and returns them.
async fn await_series(site: &Site, node: &Value, matchers: &str, count: usize) -> Vec<Value> {
    let client = site.https().build().unwrap();
    let url = format!("{}/api/v1/query", text(&site.manifest["prometheus"]));
    let query = format!("{{node_id={},{matchers}}}", node["node_id"]);
    eventually(&query, || async {
        let reply = client.get(&url).query(&[("query", &query)]).send().await.ok()?;
        let reply: Value = reply.json().await.ok()?;
        reply["data"]["result"].as_array().filter(|found| found.len() == count).cloned()
    })
    .await
}

/// The shipped configuration keeps what measuring and the rules need, and nothing else.
async fn assert_only_the_kept_series(site: &Site, node: &Value) {
    let series = await_series(site, node, "__name__='DCGM_FI_DEV_GPU_UTIL'", 8).await;
    let labels = series[0]["metric"].as_object().unwrap();
    assert_eq!((&labels["machine_id"], text(&labels["exporter"])), (&node["machine_id"], "dcgm"));
    let mut names: Vec<_> = labels.keys().map(String::as_str).collect();
    names.sort_unstable();
    let expected = "UUID __name__ device exporter gpu instance job machine_id modelName node_id project_id role tenant_id";
    assert_eq!(names.join(" "), expected);
    await_series(site, node, "__name__=~'DCGM_.*'", 12 * 8).await;
    await_series(site, node, "__name__='node_cpu_seconds_total'", 224).await;
    await_series(site, node, "__name__=~'node_(memory|boot|load).*'", 3).await;
    await_series(site, node, "__name__=~'node_infiniband.*'", 3 * 8).await;
}

/// The points of every GPU, once one of them is as wanted. All must be this node's.
async fn await_points(tenant: &Tenant, node: &Value, wanted: fn(&Value) -> bool) -> Vec<Value> {
    let path = format!("/api/metrics/gpu/{}", tenant.id);
    eventually(&path, || async {
        let series = tenant.admin.items(&path).await;
        assert!(series.iter().all(|it| it["node_id"] == node["node_id"]), "{series:?}");
        let points = series.iter().flat_map(|it| it["points"].as_array().unwrap());
        let points: Vec<_> = points.cloned().collect();
        (series.len() == 8 && points.iter().any(wanted)).then_some(points)
    })
    .await
}

/// A tenant's held, measured and busy hours of one kind of device.
async fn hours(tenant: &Tenant, device: &str) -> [f64; 3] {
    let path = format!("/api/metering/measured?tenant_id={}&from=2020-01-01", tenant.id);
    let items = tenant.admin.items(&path).await;
    ["held_hours", "measured_hours", "busy_hours"]
        .map(|kind| items.iter().map(|it| text(&it[device][kind]).parse::<f64>().unwrap()).sum())
}

#[tokio::test]
async fn each_holder_of_a_machine_reads_its_own_metrics_and_measured_use() {
    let quick = "prometheus.interval = '1s'
        orbiter-metering.prometheus = { delay = '1s', roll_up_every = '1s', backfill = '0s' }";
    let stack = Stack::start(1, quick).await;
    let (first, next) =
        tokio::join!(stack.onboard("first", json!({})), stack.onboard("next", json!({})));
    let node = first.active_node(json!({})).await;
    let load = format!("/machines/{}/load", text(&node["machine_id"]));
    stack.sim_post(&load, json!({"gpu": 80, "cpu": 50})).await;
    assert_only_the_kept_series(&stack, &node).await;

    let is_loaded = |point: &Value| {
        let read = ["utilization_percent", "temperature_celsius", "power_watts"];
        read.map(|field| point[field].as_f64()) == [80.0, 70.0, 574.0].map(Some)
    };
    await_points(&first, &node, is_loaded).await;
    for (device, share) in [("gpu", 0.8), ("cpu", 0.5)] {
        let [held, measured, busy] = eventually("measured use", || async {
            Some(hours(&first, device).await).filter(|&[_, _, busy]| busy > 0.0)
        })
        .await;
        // A counter and its scrape's timestamp are read moments apart, so a CPU's rate is rough.
        let most = if device == "gpu" { measured * share + 1e-8 } else { measured };
        assert!(busy <= most && measured <= held, "{device}: {held} {measured} {busy}");
    }

    first.release(&node).await;
    assert_eq!(targets(&stack, stack.identity("prometheus"), &node).await.len(), 0);
    stack.operator().await.await_machine(&node, "AVAILABLE").await;
    let next_node = next.active_node(json!({})).await;
    assert_eq!(next_node["machine_id"], node["machine_id"]);
    stack.sim_post(&load, json!({"gpu_memory": 25})).await;

    // Only the first tenant computed, and only the next one filled memory.
    let points = await_points(&next, &next_node, |it| it["memory_percent"].as_f64() > Some(0.0));
    assert!(points.await.iter().all(|it| it["utilization_percent"].as_f64() == Some(0.0)));
    let points = await_points(&first, &node, is_loaded).await;
    assert!(points.iter().all(|it| it["memory_used_mib"].as_f64() == Some(0.0)), "{points:?}");
    next.admin.get("/api/metrics/gpu/first").await.expect(403);
    await_series(&stack, &node, "job='nodes'", 0).await;
}

#[tokio::test]
async fn discovery_answers_the_named_client_alone() {
    let site = Site::shared().await;
    let tenant = site.onboard("discovered", json!({})).await;
    let node = tenant.active_node(json!({"flavor": "cpu-32"})).await;
    let labels = targets(&site, issue_client(&site, "prometheus").await, &node).await;
    assert_eq!((labels.len(), text(&labels[0]["exporter"])), (1, "node"));

    let agent: Value = text(&site.hardware(&node).await["agent_state"]).parse().unwrap();
    for (who, identity) in [
        ("another client", issue_client(&site, "grafana").await),
        ("a node", pem(text(&agent["grant"]["certificate"]), text(&agent["key"]))),
        ("the portal", site.identity("portal")),
        ("a service", site.identity("edge")),
    ] {
        let (status, body) = discover(&site, site.https().identity(identity)).await.unwrap();
        assert!(status == 403 && body.contains("discovery.clients"), "{who}: {status} {body}");
    }
    assert_eq!(discover(&site, site.https()).await, None);
    tenant.release(&node).await;
}

/// Each panel's query, with Grafana's variables filled in as for "All".
fn queries(dashboard: &str) -> Vec<String> {
    let path = format!("{}/../../deploy/grafana/{dashboard}.json", env!("CARGO_MANIFEST_DIR"));
    let dashboard: Value = std::fs::read_to_string(path).unwrap().parse().unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["targets"].as_array().unwrap());
    let fill = |query: &str| {
        query.replace("$__rate_interval", "1m").replace("$project", ".*").replace("$node", ".*")
    };
    targets.map(|target| fill(text(&target["expr"]))).collect()
}

#[tokio::test]
async fn every_panel_has_data_and_the_rules_see_what_the_services_export() {
    let quick = "prometheus.interval = '1s'\nstorage-plugin.storage.measure_every = '1s'";
    let stack = Stack::start(2, quick).await;
    let (tenant, other) = tokio::join!(
        stack.onboard("seen", json!({"storage_gb": 1})),
        stack.onboard("other", json!({}))
    );
    let (node, others) = tokio::join!(tenant.active_node(json!({})), other.active_node(json!({})));

    // As Grafana asks: a form, in a POST.
    let https = stack.inner.portal_https().unwrap().build().unwrap();
    let token = stack.token("seen", json!({"domain_id": "seen", "roles": ["Tenant Viewer"]})).await;
    let own = format!("{}/api/metrics/prometheus/seen", text(&stack.manifest["api"]));
    let whole = text(&stack.manifest["prometheus"]);
    for (dashboard, base) in [("tenant-gpus", &*own), ("fleet", whole), ("control-plane", whole)] {
        for query in queries(dashboard) {
            eventually(&query, || async {
                let now = chrono::Utc::now().timestamp();
                let [start, end] = [now - 5, now].map(|time| time.to_string());
                let form = [
                    ("query", &*query),
                    ("start", &start),
                    ("end", &end),
                    ("step", "1"),
                    ("stats", "all"),
                ];
                let request = https
                    .post(format!("{base}/api/v1/query_range"))
                    .bearer_auth(&token)
                    .form(&form);
                let answer = request.send().await.unwrap().text().await.unwrap();
                assert!(answer.contains(r#""status":"success""#), "{query}: {answer}");
                assert!(
                    base == whole || !answer.contains(text(&others["node_id"])),
                    "{query}: {answer}"
                );
                answer.contains(r#""values""#).then_some(())
            })
            .await;
        }
    }
    let nodes = tenant
        .admin
        .get("/api/metrics/prometheus/seen/api/v1/label/node_id/values?match[]=up")
        .await;
    assert_eq!(nodes.expect(200)["data"], json!([node["node_id"]]));

    stack
        .sim_post(
            &format!("/machines/{}/load", text(&node["machine_id"])),
            json!({"gpu_memory": 96}),
        )
        .await;
    stack.lustre("fallocate -l 850M /lustre/seen/checkpoint").await;
    let has = |name: &'static str| move |list: &Value| list.to_string().contains(name);
    tenant.admin.until("/api/alerts", has("GpuMemoryCritical")).await;
    let heard =
        stack.await_events("/webhooks/alerts", |it| it["data"]["name"] == "StorageQuotaHigh").await;
    assert!(heard.iter().all(|it| it["data"]["name"] != "GpuMemoryCritical"), "it pages nobody");
    assert_eq!(heard.last().unwrap()["tenantid"], "seen");
    assert_eq!(other.admin.items("/api/alerts").await.len(), 0);

    let opens = std::cell::Cell::new(0);
    eventually("an alert on Lustre's latency", || async {
        let count = opens.replace(opens.get() + 1);
        stack
            .sim_post(
                "/lustre/conditions",
                json!({"opens": count, "open_microseconds": count * 12_000}),
            )
            .await;
        let alerts = stack.operator().await.items("/api/alerts?name=StorageLatencyHigh").await;
        alerts
            .first()
            .map(|alert| assert_eq!(alert["summary"], "an operation on lustre-MDT0000 takes 12 ms"))
    })
    .await;
}
