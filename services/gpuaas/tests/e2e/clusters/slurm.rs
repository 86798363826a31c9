use rustix::process::Signal;
use serde_json::json;

use super::SETTINGS;
use crate::harness::{
    Stack,
    cluster::{member, names},
    text,
};

const EVER: &str = "from=2020-01-01&to=2100-01-01";

#[tokio::test]
async fn slurm_keeps_its_state_on_lustre_waits_for_jobs_and_meters_each_once() {
    let stack = Stack::start(4, SETTINGS).await;
    let tenant = stack.onboard("hpc", json!({})).await;
    let cluster = tenant.active_cluster(&stack, json!({"kind": "SLURM", "worker_count": 3})).await;
    assert!(text(&cluster.read().await["login_endpoint"]).ends_with(":32222"));
    let volumes = cluster.objects("persistentvolumes").await;
    for name in ["slurm-controller", "slurm-mariadb"] {
        assert!(
            text(&volumes[name]["spec"]["local"]["path"]).starts_with("/mnt/gpuaas/tenant/"),
            "{volumes:#?}"
        );
    }

    cluster
        .sim_post("/jobs", json!({"node": "workers-1", "gpus": 8, "age": 200, "seconds": 100}))
        .await;
    cluster.await_slurm_gpu_seconds(EVER, 800).await;
    stack.restart("compass-orchestrator", Signal::KILL).await;
    cluster
        .sim_post("/jobs", json!({"node": "workers-1", "gpus": 2, "age": 200, "seconds": 50}))
        .await;
    cluster.await_slurm_gpu_seconds(EVER, 900).await;

    for node in ["workers-1", "workers-2", "workers-3"] {
        cluster.sim_post("/jobs", json!({"node": node, "gpus": 4, "age": 10})).await;
    }
    cluster.until(|it| it["gpus_available"] == 12).await;
    let removal = async |name| json!({"remove_node_ids": [cluster.node(name).await["node_id"]]});
    cluster.post("/scale", removal("workers-1").await).await.expect(202);
    cluster.until(|it| member(it, "workers-1")["blockers"][0]["name"] == "job 3").await;
    cluster.sim_post("/jobs/3/cancel", json!({})).await;
    cluster.await_state("ACTIVE").await;

    // At its deadline a job ends, and so does one whose cluster is deleted.
    let mut hasty = removal("workers-2").await;
    hasty["drain_seconds"] = 1.into();
    assert_eq!(names(&cluster.change("/scale", hasty).await), ["control-plane-1", "workers-3"]);
    tenant.admin.delete(&cluster.path("?drain_seconds=0")).await.expect(202);
    cluster.await_state("RELEASED").await;
    let jobs = cluster.truth().await["jobs"].take();
    let field = |job: &serde_json::Value, name: &str| job[name].as_i64().unwrap();
    let seconds = jobs
        .as_array()
        .unwrap()
        .iter()
        .map(|it| field(it, "gpus") * (field(it, "end") - field(it, "start")));
    cluster.await_slurm_gpu_seconds(EVER, seconds.sum()).await;
}

#[tokio::test]
async fn slurm_that_would_bill_nothing_does_not_become_active() {
    let untracked =
        "software.charts.slurm.values = 'controller: {extraConfMap: {AccountingStorageTRES: cpu}}'";
    let stack = Stack::start(2, &format!("{SETTINGS}{untracked}")).await;
    let tenant = stack.onboard("hpc", json!({})).await;
    let cluster = tenant.new_cluster(&stack, json!({"kind": "SLURM", "worker_count": 1})).await;
    assert_eq!(
        cluster.until(|it| text(&it["reason"]).contains("does not account GPUs")).await["state"],
        "PROVISIONING"
    );
}
