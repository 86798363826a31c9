//! Two replicas of one service.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use devstack::{Process, Supervisor, ports};
use futures::future::join_all;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::harness::{BINARY, Stack, eventually, text};

const SERVICE: &str = "baremetal-manager";

#[tokio::test]
async fn calls_spread_over_replicas_and_avoid_one_that_restarts_or_freezes() {
    let ports = [(); 4].map(|()| ports::pick().unwrap());
    let [one, two, admin, agents] = ports.each_ref().map(|it| format!("127.0.0.1:{}", it.number()));
    let overrides = format!(
        "{SERVICE}.mesh.listen = '{one}'\nedge.mesh.peers.baremetal_manager = '{one}, {two}'"
    );
    let stack = Stack::start(4, &overrides).await;

    // Agents connect to the first replica, whichever deployed them.
    let log = stack.dir.join("logs/second.log");
    let second = Process::new("second", BINARY, log)
        .args(["serve", SERVICE, "--config"])
        .arg(stack.dir.join(format!("config/{SERVICE}.toml")))
        .env("GPUAAS__MESH__LISTEN", two)
        .env("GPUAAS__MESH__ADMIN_LISTEN", &admin)
        .env("GPUAAS__AGENTS__LISTEN", agents)
        .env("GPUAAS__AGENTS__ENDPOINT", text(&stack.settings(SERVICE)["agents"]["listen"]));
    let mut supervisor = Supervisor::new();
    supervisor.start([second]).await.unwrap();
    let pids = supervisor.pids();
    let signal_second = |signal| {
        let pid = Pid::from_raw(pids.borrow()["second"].cast_signed()).unwrap();
        kill_process(pid, signal).unwrap();
    };

    let tenant = stack.onboard("spread", json!({})).await;
    let order = tenant.order(json!({"count": 4})).await.expect(202);
    let status = format!("/api/baremetal-manager/{}/status", text(&order["node_id"]));
    let http = stack.https().build().unwrap();
    // A new process counts from zero.
    let await_reads_on = async |admin: &str| {
        eventually("a replica to get reads", || async {
            tenant.admin.get(&status).await;
            let metrics = http.get(format!("http://{admin}/metrics")).send().await.ok()?;
            metrics.text().await.ok()?.contains("NodeService/GetNode").then_some(())
        })
        .await;
    };
    await_reads_on(&admin).await;

    let done = AtomicBool::new(false);
    let read_on = async || {
        while !done.load(Ordering::Relaxed) {
            if tenant.admin.get(&status).await.status != 200 {
                tenant.admin.get(&status).await.expect(200);
            }
        }
    };
    let restart_both = async {
        let old = pids.borrow()["second"];
        signal_second(Signal::TERM);
        let is_new = || async { pids.borrow().get("second").filter(|&&pid| pid != old).map(drop) };
        eventually("a restart", is_new).await;
        await_reads_on(&admin).await;
        stack.kill(SERVICE, Signal::TERM).await;
        await_reads_on(text(&stack.settings(SERVICE)["mesh"]["admin_listen"])).await;
        done.store(true, Ordering::Relaxed);
    };
    tokio::join!(join_all([read_on(), read_on()]), restart_both);

    let nodes = order["nodes"].as_array().unwrap();
    for node in nodes {
        tenant.admin.await_node(node, "ACTIVE").await;
        tenant.admin.release(node, json!({"drain": true})).await.expect(202);
    }
    for node in nodes {
        tenant.admin.await_node(node, "RELEASED").await;
    }
    tenant.assert_holds_nothing().await;

    signal_second(Signal::STOP);
    eventually("calls to avoid the frozen replica", || async {
        let reads = join_all((0..4).map(|_| tenant.admin.get(&status)));
        let reads = tokio::time::timeout(Duration::from_secs(2), reads).await.ok()?;
        reads.iter().all(|read| read.status == 200).then_some(())
    })
    .await;
    signal_second(Signal::CONT);
    supervisor.stop().await;
}
