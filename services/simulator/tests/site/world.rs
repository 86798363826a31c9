use std::fs::File;
use std::io::Write;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use serde_json::{Value, json};
use simulator::{Config, Simulator};
use tokio::net::TcpListener;

use crate::client::{GPU, OTHER_GPU, Site, send, until};

/// A tenant's script, then the part that brings the agent's bootstrap.
fn user_data(endpoint: &str) -> String {
    let ca = rcgen::generate_simple_self_signed(["ca".to_owned()]).unwrap().cert.pem();
    let bootstrap =
        json!({"endpoint": endpoint, "ca": ca, "node_id": uuid::Uuid::new_v4(), "token": "t"});
    let content = BASE64_STANDARD.encode(bootstrap.to_string());
    let config = json!({
        "ssh_authorized_keys": ["ssh-ed25519 AAAA"],
        "write_files": [{"path": "/etc/gpuaas/agent.json", "encoding": "b64", "content": content}],
    });
    BASE64_STANDARD.encode(format!(
        "Content-Type: multipart/mixed; boundary=\"b\"\r\nMIME-Version: 1.0\r\n\r\n\
         --b\r\nContent-Type: text/x-shellscript\r\n\r\n#!/bin/sh\r\n\
         --b\r\nContent-Type: text/cloud-config\r\n\r\n#cloud-config\n{config}\r\n--b--\r\n"
    ))
}

#[tokio::test]
async fn the_agent_starts_on_the_management_network_and_stops_with_the_power() {
    let site = Site::start().await;
    let manager = TcpListener::bind("127.0.0.1:0").await.unwrap();
    site.deploy(GPU, &user_data(&manager.local_addr().unwrap().to_string())).await;
    let machine = site.machine(GPU).await;
    assert_eq!(machine["ssh_authorized_keys"], json!(["ssh-ed25519 AAAA"]));
    assert_eq!(machine["agent_running"], false);

    site.patch(GPU, "management", true).await;
    tokio::time::timeout(Duration::from_secs(30), manager.accept()).await.unwrap().unwrap();
    site.patch(GPU, "management", false).await;
    let site = site.restart_with(|_| {}).await;
    assert_eq!(site.machine(GPU).await["agent_running"], true);
    site.operate(GPU, "power_off", &[]).await;
    assert_eq!(site.machine(GPU).await["agent_running"], false);
}

#[tokio::test]
async fn a_restart_resumes_what_was_under_way() {
    let site = Site::start_with(|config| config.delays.deploy = Duration::from_secs(3600)).await;
    site.patch(GPU, "provisioning", true).await;
    site.operate(GPU, "deploy", &[]).await;
    // A killed process gets no chance to save, so the state must reach the disk by itself.
    let journal = site.config.dir.join("state.jsonl");
    let saved = || std::fs::read_to_string(&journal).unwrap_or_default();
    until("the journal", async || saved().contains("Deploying")).await;

    let site = site
        .restart_with(|config| (config.delays.deploy, config.machines) = (Duration::ZERO, 40))
        .await;
    site.await_status(GPU, "Deployed").await;
    assert_eq!(site.get("/machines").await["items"].as_array().unwrap().len(), 44);
}

/// All that the control routes show of the devices and of a machine.
async fn everything(site: &Site) -> Vec<Value> {
    let mut all = vec![site.machine(GPU).await];
    for device in ["maas", "ndfc", "ufm", "lustre"] {
        all.push(site.get(&format!("/devices/{device}")).await);
    }
    all
}

#[tokio::test]
async fn additions_and_removals_outlast_restarts_and_a_torn_write() {
    let site = Site::start().await;
    let cabling = site.cabling(GPU).await;
    site.operate(OTHER_GPU, "deploy", &[("agent_name", "lease-1")]).await;
    site.await_status(OTHER_GPU, "Failed deployment").await;
    site.deploy(GPU, "data").await;
    let members = json!({"pkey": "0x100", "guids": cabling["ib_guids"]});
    let url = format!("http://{}/ufmRestV3/resources/pkeys", site.at.ufm);
    send(site.http.post(url).header("authorization", "Basic sim-ufm-token").json(&members)).await;
    let nid = format!("{}@o2ib", cabling["ib_address"].as_str().unwrap());
    site.sh(&format!("lctl nodemap_add t1 && lctl nodemap_add_range --name t1 --range {nid}"))
        .await;
    site.sh("mkdir /lustre/kept && mkdir /lustre/gone").await;

    let site = site.restart_with(|_| {}).await;
    assert_eq!(site.sh("rmdir /lustre/gone && rmdir /lustre/.closed").await.0, 0);
    let before = everything(&site).await;
    assert_eq!((&before[0]["pkeys"], &before[0]["nodemap"]), (&json!(["0x100"]), &json!("t1")));

    let tear = |config: &mut Config| {
        let journal = File::options().append(true).open(config.dir.join("state.jsonl"));
        journal.unwrap().write_all(br#"{"gpu_machines":4,"mach"#).unwrap();
    };
    let site = site.restart_with(tear).await.restart_with(|_| {}).await;
    assert_eq!(everything(&site).await, before);
    assert_eq!(site.sh("test -d /lustre/.closed").await.0, 1);
    let (_, leased) = send(site.maas(Method::GET, "machines/?agent_name=lease-1")).await;
    assert_eq!(leased[0]["system_id"], OTHER_GPU);
}

#[tokio::test]
async fn a_deployment_onto_a_dirty_disk_is_on_record() {
    let site = Site::start().await;
    site.deploy(GPU, "").await;
    site.operate(GPU, "release", &[]).await;
    site.await_status(GPU, "Ready").await;
    site.operate(GPU, "deploy", &[("agent_name", "next")]).await;
    let found = &site.get("/deployments").await["items"];
    assert_eq!([&found[0]["disk_dirty"], &found[1]["disk_dirty"]], [false, true]);
    assert_eq!(found[1]["agent_name"], "next");
}

#[tokio::test]
async fn a_lost_reply_still_acts_and_an_outage_ends_by_itself() {
    let site = Site::start().await;
    site.fault("devices/maas", "lose_replies").await;
    let deploy = site.maas(Method::POST, &format!("machines/{GPU}/?op=deploy"));
    assert!(deploy.send().await.is_err());
    assert_eq!(site.machine(GPU).await["disk_dirty"], true);

    let status = async || send(site.maas(Method::GET, "version/")).await.0;
    site.fault("devices/maas", "down").await;
    assert_eq!(status().await, 503);
    site.post("/devices/maas/faults", json!({"kind": "down", "seconds": 0.05})).await;
    until("the outage to end", async || status().await == 200).await;
    assert_eq!(site.post("/devices/toaster/faults", json!({"kind": "down"})).await.0, 404);
}

#[tokio::test]
async fn a_fixed_credential_lapses_for_a_while() {
    let site = Site::start().await;
    let status = async || send(site.maas(Method::GET, &format!("machines/{GPU}/"))).await.0;
    site.post("/devices/maas/faults", json!({"kind": "expire_login", "seconds": 3600})).await;
    assert_eq!(status().await, 401);
    site.fault("devices/maas", "expire_login").await;
    until("the key to work again", async || status().await == 200).await;
}

#[tokio::test]
async fn the_last_of_ten_thousand_machines_deploys() {
    let site = Site::start_with(|config| config.machines = 10_000).await;
    site.deploy("m10003", "").await;
    assert_eq!(site.machine("m10003").await["shared_vlans"], json!([902]));
}

#[tokio::test]
async fn listens_on_loopback_only() {
    let dir = tempfile::tempdir().unwrap();
    let mut config = Config::on_free_ports(dir.path(), 1);
    config.listen.ufm = "0.0.0.0:0".parse().unwrap();
    let error = Simulator::start(config).await.err().unwrap();
    assert!(error.to_string().starts_with("listen.ufm"), "{error}");
}

#[tokio::test]
async fn a_read_only_account_is_refused_before_its_request_is_read() {
    let site = Site::start().await;
    let whoami = async || send(site.maas(Method::GET, "users/?op=whoami")).await.1;
    assert_eq!(whoami().await["is_superuser"], true);
    for device in ["maas", "ndfc", "ufm"] {
        site.fault(&format!("devices/{device}"), "read_only").await;
    }
    assert_eq!(whoami().await["is_superuser"], false);
    assert_eq!(site.operate("nobody", "deploy", &[]).await.0, 403);
    for (method, status) in [(Method::GET, 200), (Method::POST, 403)] {
        assert_eq!(site.ndfc(method.clone(), "vrfs", json!("nonsense")).await.0, status);
        let url = format!("http://{}/ufmRestV3/resources/pkeys", site.at.ufm);
        let request = site.http.request(method, url).header("authorization", "Basic sim-ufm-token");
        assert_eq!(send(request).await.0, status);
    }
    assert_eq!(site.post("/devices/portal/faults", json!({"kind": "read_only"})).await.0, 400);
}
