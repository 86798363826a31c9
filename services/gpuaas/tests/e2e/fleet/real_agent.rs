//! The program that runs on real machines.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use domain::Service;
use loadtest::site::RealHost;
use proto::baremetal::v1::{
    ForwardTaskRequest, forwarding_service_client::ForwardingServiceClient,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{KEYS, because, machine, of};
use crate::harness::{BINARY, Site, Stack, eventually, text};

const GPU_MACHINE: &str = "m00004";

async fn host(site: &Site) -> RealHost {
    RealHost::of(&site.inner, Path::new(BINARY), GPU_MACHINE).await.unwrap()
}

fn read(host: &RealHost, name: &str) -> String {
    fs::read_to_string(host.path(name)).unwrap_or_default()
}

#[tokio::test]
async fn it_enrols_runs_tasks_serves_a_terminal_and_upgrades_behind_two_replicas() {
    let stack = Stack::start_replicated(2, 1, "").await;
    let (operator, tenant) = (stack.operator().await, stack.onboard("real", json!({})).await);
    stack.break_machine(GPU_MACHINE, "no_agent").await;
    let order = tenant.order(json!({"ssh_keys": [KEYS[0]]})).await.expect(202);
    let host = host(&stack).await;
    host.write("home/.ssh/authorized_keys", &format!("{}\nssh-rsa AAAA by-hand", KEYS[0])).unwrap();
    let mut agent = host.start().unwrap();
    let node = tenant.admin.await_node(&order, "ACTIVE").await;
    let inventory = tenant.admin.await_agent(&node).await["inventory"].take();
    assert_eq!(
        [&inventory["gpus"], &inventory["ib_ports"]].map(|it| it.as_array().unwrap().len()),
        [8, 8]
    );
    assert_eq!(
        fs::metadata(host.path("state/agent.json")).unwrap().permissions().mode() & 0o777,
        0o600
    );

    // Calls take turns over the replicas, and only one holds the agent's stream.
    let token = stack.admin_token("real", "user").await;
    let forwarded = async |rpc| {
        let metrics =
            stack.metrics("baremetal-manager").await + &stack.metrics("baremetal-manager-2").await;
        metrics.contains(rpc).then_some(())
    };
    eventually("a task to be forwarded", || async {
        let log = tenant.admin.get(&of(&node, "boot-log")).await.expect(200);
        assert!(
            text(&log["boot"]).ends_with("real journal\n") && text(&log["boot"]).len() == 256 << 10
        );
        forwarded("ForwardTask").await
    })
    .await;
    eventually("a terminal to be forwarded", || async {
        let mut terminal = stack.terminal(&token, &node).await;
        terminal.run("test -t 0 && echo $((6 * 7))", "42").await;
        terminal.resize(132, 50).await;
        terminal.run("stty size", "50 132").await;
        terminal.run("seq 200000", "\n200000").await;
        terminal.enter("exit 7").await;
        assert_eq!((terminal.closed().await, terminal.exit_code), (1000, Some(7)));
        forwarded("ForwardTerminal").await
    })
    .await;
    tenant.admin.put(&of(&node, "ssh-keys"), &json!({"ssh_keys": [KEYS[1]]})).await.expect(200);
    assert_eq!(
        read(&host, "home/.ssh/authorized_keys"),
        format!("ssh-rsa AAAA by-hand\n{}\n", KEYS[1])
    );

    host.script("systemctl", "case $* in *dcgm*) echo it is masked; exit 1;; esac").unwrap();
    let problems =
        tenant.admin.until(&of(&node, "agent"), |it| it["problems"][0].is_string()).await;
    assert!(text(&problems["problems"][0]).contains("it is masked"), "{problems}");
    assert!(read(&host, "calls").contains("systemctl start nvidia-dcgm-exporter.service"));

    let roll_out = async |version, program: &[u8]| {
        operator
            .await_rollout(&operator.start_rollout(&stack.publish(version, program)).await)
            .await
    };
    let installed = fs::read(host.program()).unwrap();
    assert_eq!(
        roll_out("broken", b"#!/bin/sh\nexit 1\n").await["state"],
        "FAILED",
        "{}",
        read(&host, "log")
    );
    assert!(fs::read(host.program()).unwrap() == installed);
    tenant.admin.await_agent(&node).await;
    let newer = [&installed[..], b"a newer build"].concat();
    let done = roll_out("newer", &newer).await;
    assert_eq!(done["counts"]["upgraded"], 1, "{}", read(&host, "log"));
    eventually("the change-over", || async {
        (fs::read(host.program()).unwrap() == newer).then_some(())
    })
    .await;

    // It comes back after either side has restarted, as the same agent.
    stack.restart("baremetal-manager", Signal::KILL).await;
    agent.kill().await.unwrap();
    agent = host.start().unwrap();
    eventually("the agent's return", || async {
        let log = tenant.admin.get(&of(&node, "boot-log")).await;
        (log.status == 200 && log.expect(200)["boot"] != "").then_some(())
    })
    .await;

    // A release ends the shell on the machine too, and drains through the agent.
    let mut terminal = stack.terminal(&token, &node).await;
    terminal.run("echo $$ >pid; echo wrote$?; exec sleep 600", "wrote0").await;
    let shell = format!("/proc/{}/stat", read(&host, "home/pid").trim());
    let is_running = || fs::read_to_string(&shell).is_ok_and(|stat| !stat.contains(") Z "));
    assert!(is_running());
    host.script("systemctl", "[ $1 != stop ] || until [ -e stopped ]; do /bin/sleep 0.1; done")
        .unwrap();
    tenant.admin.release(&node, json!({"drain_seconds": 600})).await.expect(202);
    assert_eq!(terminal.closed().await, 4409);
    eventually("the hang-up", || async { (!is_running()).then_some(()) }).await;
    assert_eq!(tenant.admin.get(&of(&node, "status")).await.expect(200)["phase"], "DRAINING");
    host.write("stopped", "").unwrap();
    tenant.admin.await_node(&node, "RELEASED").await;
    assert!(read(&host, "calls").contains("systemctl stop gpuaas-workloads.target"));
    assert!(agent.wait().await.unwrap().success());
}

#[tokio::test]
async fn its_burn_in_believes_only_a_diagnosis_that_passed_something() {
    let stack = Stack::start(1, "").await;
    let (operator, id) = (stack.operator().await, json!({"machine_id": GPU_MACHINE}));
    stack.break_machine(GPU_MACHINE, "no_agent").await;
    operator.post(&machine(&id, "/quarantine"), &because("to be tested")).await.expect(200);
    let diagnosis = |root: &str, result: Value| json!({root: {"test_categories": [{"category": "Hardware", "tests": [{"name": "memory", "results": [result]}]}]}});
    let warnings = [json!({"warning": "ECC errors", "error_id": 4})];
    for (report, exit, finding) in [
        (
            diagnosis(
                "DCGM Diagnostic",
                json!({"entity_id": 3, "status": "Fail", "warnings": warnings}),
            ),
            226,
            "memory failed on GPU 3: ECC errors",
        ),
        (
            diagnosis("DCGM Diagnostic", json!({"entity_id": 0, "status": "Skip"})),
            0,
            "passed no test",
        ),
        (json!({"DCGM GPU Diagnostic": {"runtime_error": "no host engine"}}), 1, "no host engine"),
        (json!("Segmentation fault"), 139, "dcgmi ended with"),
        (diagnosis("DCGM GPU Diagnostic", json!({"gpu_id": "0", "status": "Pass"})), 0, ""),
    ] {
        operator.post(&machine(&id, "/restore"), &json!({})).await.expect(202);
        let host = host(&stack).await;
        host.script("dcgmi", &format!("echo '{report}'; exit {exit}")).unwrap();
        assert!(host.start().unwrap().wait().await.unwrap().success(), "{}", read(&host, "log"));
        assert!(read(&host, "calls").contains("dcgmi diag -r 3 -j"));
        let phase = if finding.is_empty() { "AVAILABLE" } else { "QUARANTINED" };
        let tested = operator.until(&machine(&id, ""), |it| it["phase"] == phase).await;
        assert!(text(&tested["reason"]).contains(finding), "{tested}");
    }
}

#[tokio::test]
async fn it_makes_users_by_argument_list() {
    let stack = Stack::start(1, "").await;
    let tenant = stack.onboard("users", json!({})).await;
    stack.break_machine(GPU_MACHINE, "no_agent").await;
    let order = tenant.order(json!({})).await.expect(202);
    let host = host(&stack).await;
    let _agent = host.start().unwrap();
    tenant.admin.await_agent(&order).await;
    // No route sends this yet, so the test asks as another replica would.
    let state: Value = read(&host, "state/agent.json").parse().unwrap();
    let key = pki::Leaf::from_pem(text(&state["grant"]["certificate"])).unwrap().key;
    let replica = crate::mesh::dial(&stack, Service::BaremetalManager, Some("baremetal-manager"));
    let ask = async |task: Value| {
        let (node_id, agent_key) = (text(&order["node_id"]).into(), key.to_string());
        let request =
            ForwardTaskRequest { node_id, agent_key, task: task.to_string(), ..Default::default() };
        let answer = ForwardingServiceClient::new(replica.clone()).forward_task(request).await;
        answer.err().map(|status| status.message().to_owned()).unwrap_or_default()
    };

    let user =
        |name| json!({"kind": "set_user", "name": name, "ssh_keys": [KEYS[0]], "withdrawn": []});
    fs::rename(host.path("bin/getent"), host.path("bin/entry")).unwrap();
    host.script("getent", "[ -e made ] || exit 2; entry").unwrap();
    host.script("useradd", ": >made").unwrap();
    assert_eq!(ask(user("trainer")).await, "");
    assert!(read(&host, "calls").contains("useradd --create-home --shell /bin/bash trainer"));
    assert_eq!(read(&host, "home/.ssh/authorized_keys"), format!("{}\n", KEYS[0]));
    assert!(ask(user("--system")).await.contains("not a user's name"));
}

#[tokio::test]
async fn it_mounts_what_its_node_is_entitled_to_and_leaves_other_mounts_alone() {
    let stack = Stack::start(1, "").await;
    let tenant = stack.onboard("mounting", json!({})).await;
    stack.break_machine(GPU_MACHINE, "no_agent").await;
    let order = tenant.order(json!({})).await.expect(202);
    let host = host(&stack).await;
    let entry = |target, source, fstype| json!({"target": target, "source": source, "fstype": fstype, "vfs-options": "rw,nosuid"});
    let own = entry("/mnt/own", "10.0.0.9:/own", "nfs4");
    let list = |entries: &[&Value]| {
        host.print("findmnt", &format!("{}\n", json!({"filesystems": entries}))).unwrap()
    };
    list(&[&own, &entry("/mnt/gpuaas/volumes/main/gone", "10.127.0.10:/gone", "nfs4")]);
    host.script("umount", "true").unwrap();
    host.script("mount", "echo 'mount.lustre: no such device' >&2; exit 19").unwrap();
    let _agent = host.start().unwrap();

    let node = tenant.admin.await_node(&order, "ACTIVE").await;
    let failed =
        tenant.admin.until(&of(&node, "mounts"), |it| it["items"][0]["state"] == "FAILED").await;
    assert!(text(&failed["items"][0]["error"]).contains("no such device"), "{failed}");
    let calls = read(&host, "calls");
    assert!(calls.contains("mount -t lustre -o rw,nodev,nosuid,X-mount.mkdir -- 10.251.255.1@o2ib:/lustre /mnt/gpuaas/tenant\n"));
    assert!(calls.contains("umount --lazy --no-canonicalize -- /mnt/gpuaas/volumes/main/gone\n"));
    assert!(!calls.contains("/mnt/own"), "{calls}");

    list(&[&own, &entry("/mnt/gpuaas/tenant", "10.251.255.1@o2ib:/lustre", "lustre")]);
    tenant.admin.until(&of(&node, "mounts"), |it| it["items"][0]["state"] == "MOUNTED").await;
}
