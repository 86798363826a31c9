//! The `gpuaas-agent` program, with a stand-in for `nvidia-smi`.
#![allow(clippy::unwrap_used, reason = "a helper's failure is the test's failure")]

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use serde_json::json;
use tokio::net::TcpListener;
use tokio::process::Command;

const TOKEN: &str = "one-time-token";

fn agent(dir: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpuaas-agent"));
    command.args(["--config", "agent.json", "--state", "lib/state.json", "--sysfs", "sys"]);
    command.current_dir(dir).env("PATH", dir).kill_on_drop(true);
    command
}

/// Writes a bootstrap that points at the listener which it returns.
async fn provision(dir: &Path) -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    pki::init(dir, &["localhost".into()]).unwrap();
    let bootstrap = json!({
        "endpoint": listener.local_addr().unwrap(),
        "ca": fs::read_to_string(dir.join("ca.pem")).unwrap(),
        "node_id": "0190a000-0000-7000-8000-000000000001",
        "token": TOKEN,
    });
    fs::write(dir.join("agent.json"), bootstrap.to_string()).unwrap();
    fs::create_dir_all(dir.join("sys/class/net")).unwrap();
    add_device(dir, "0x8086");
    listener
}

fn add_device(dir: &Path, vendor: &str) {
    let device = dir.join("sys/bus/pci/devices").join(vendor);
    fs::create_dir_all(&device).unwrap();
    fs::write(device.join("vendor"), format!("{vendor}\n")).unwrap();
}

#[tokio::test]
async fn saves_a_private_key_before_it_dials() {
    let dir = tempfile::tempdir().unwrap();
    let listener = provision(dir.path()).await;
    let _agent = agent(dir.path()).spawn().unwrap();
    tokio::time::timeout(Duration::from_secs(30), listener.accept()).await.unwrap().unwrap();

    let state = dir.path().join("lib/state.json");
    assert_eq!(fs::metadata(&state).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(fs::read_to_string(state).unwrap().contains("PRIVATE KEY"));
}

#[tokio::test]
async fn a_broken_gpu_driver_is_an_error_rather_than_no_gpus() {
    let dir = tempfile::tempdir().unwrap();
    let program = dir.path().join("nvidia-smi");
    fs::write(&program, "#!/bin/sh\necho 'Driver/library version mismatch'\nexit 18\n").unwrap();
    fs::set_permissions(&program, Permissions::from_mode(0o755)).unwrap();
    let _listener = provision(dir.path()).await;
    add_device(dir.path(), "0x10de");

    let output = agent(dir.path()).output().await.unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success());
    assert!(stderr.contains("version mismatch") && !stderr.contains(TOKEN), "{stderr}");
}

#[tokio::test]
async fn a_missing_bootstrap_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let output = agent(dir.path()).output().await.unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot use agent.json"));
}
