use serde_json::json;

use crate::client::{GPU, Site, until};

const CPU_ONLY: &str = "m00000";

/// `None` if the exporter does not answer.
async fn scrape(site: &Site, host: &str, exporter: &str) -> Option<String> {
    let url = format!("http://{}/exporters/{host}/{exporter}", site.at.control);
    let reply = site.http.get(url).send().await.ok()?;
    Some(reply.error_for_status().unwrap().text().await.unwrap())
}

/// The values of the series whose lines begin with `start`.
fn values(text: &str, start: &str) -> Vec<f64> {
    let lines = text.lines().filter(|line| line.starts_with(start));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
}

async fn gpus(site: &Site, field: &str) -> Vec<f64> {
    values(&scrape(site, GPU, "dcgm").await.unwrap(), &format!("DCGM_FI_DEV_{field}{{"))
}

async fn seconds_in(site: &Site, mode: &str) -> f64 {
    let series = format!("node_cpu_seconds_total{{cpu=\"223\",mode=\"{mode}\"}}");
    values(&scrape(site, GPU, "node").await.unwrap(), &series)[0]
}

#[tokio::test]
async fn exporters_answer_only_on_a_running_machine_that_has_them() {
    let site = Site::start().await;
    assert_eq!(scrape(&site, GPU, "node").await, None);
    site.deploy(GPU, "").await;
    site.deploy(CPU_ONLY, "").await;
    assert_eq!(scrape(&site, CPU_ONLY, "dcgm").await, None);
    let node = scrape(&site, CPU_ONLY, "node").await.unwrap();
    assert_eq!(values(&node, "node_cpu_seconds_total{").len(), 32 * 8);
    assert_eq!(values(&node, "node_memory_MemTotal_bytes "), [2f64.powi(38)]);
    let by_address = scrape(&site, "10.250.0.5", "dcgm").await.unwrap();
    assert!(by_address.contains(r#"Hostname="host-m00004""#), "{by_address}");

    site.fault("machines/m00004", "exporter").await;
    assert_eq!([scrape(&site, GPU, "dcgm").await, scrape(&site, GPU, "node").await], [None, None]);
    site.fault("machines/m00004", "none").await;
    assert_eq!(gpus(&site, "GPU_UTIL").await, [0.; 8]);
    site.operate(GPU, "power_off", &[]).await;
    assert_eq!(scrape(&site, GPU, "dcgm").await, None);
}

#[tokio::test]
async fn a_load_moves_the_gauges_and_the_counters_never_fall() {
    let site = Site::start().await;
    let path = "/machines/m00004/load";
    assert_eq!(site.post(path, json!({"gpu": 80})).await.0, 409);
    site.deploy(GPU, "").await;
    for bad in [json!({"gpu": 101}), json!({"cpu": -1}), json!({"blank_gpu": 8}), json!({"x": 1})] {
        assert_eq!(site.post(path, bad.clone()).await.0, 400, "{bad}");
    }

    site.post(path, json!({"gpu": 80, "gpu_memory": 25, "cpu": 100})).await;
    assert_eq!(gpus(&site, "GPU_UTIL").await, [80.; 8]);
    assert_eq!(gpus(&site, "FB_USED").await[0] * 3., gpus(&site, "FB_FREE").await[0]);
    let idle = seconds_in(&site, "idle").await;
    until("work to be counted", async || seconds_in(&site, "user").await > 0.05).await;
    assert_eq!(seconds_in(&site, "idle").await, idle);

    site.post(path, json!({"cpu": 0})).await;
    let user = seconds_in(&site, "user").await;
    let site = site.restart_with(|_| {}).await;
    until("idleness to be counted", async || seconds_in(&site, "idle").await > idle).await;
    assert!(user > 0.05 && seconds_in(&site, "user").await == user);
    assert_eq!(gpus(&site, "GPU_UTIL").await, [80.; 8]);
}

#[tokio::test]
async fn blanks_leak_and_an_xid_sticks_until_the_next_boot() {
    let site = Site::start().await;
    site.deploy(GPU, "").await;
    assert!(scrape(&site, GPU, "dcgm").await.unwrap().contains("} 9223372036854775794\n"));
    site.post("/machines/m00004/load", json!({"blank_gpu": 1})).await;
    assert_eq!(gpus(&site, "POWER_USAGE").await[..3], [70., 140_737_488_355_330., 70.]);

    site.post("/machines/m00004/faults", json!({"kind": "xid", "code": 48})).await;
    site.fault("machines/m00004", "none").await;
    assert_eq!(gpus(&site, "XID_ERRORS").await[..2], [48., 0.]);
    site.operate(GPU, "power_off", &[]).await;
    site.operate(GPU, "power_on", &[]).await;
    assert_eq!(gpus(&site, "XID_ERRORS").await, [0.; 8]);
}
