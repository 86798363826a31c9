//! The command line.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::harness::{
    BINARY, Site,
    command::{failure, gpuaas},
    eventually,
};

#[tokio::test]
async fn a_bad_setting_stops_start_up_and_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let serve = async |toml: &str, env: &[(&str, &str)]| {
        fs::write(dir.path().join("service.toml"), toml).unwrap();
        failure(
            &gpuaas(dir.path(), &["serve", "orbiter-metering", "-c", "service.toml"], env).await,
        )
    };
    let valid = "[database]\nurl = 'postgres://127.0.0.1:1/x'\nsealing_key = 'hunter2'\n";
    assert!(serve(valid, &[]).await.contains("`mesh.pki_dir`"));

    assert!(gpuaas(dir.path(), &["pki", "init"], &[]).await.status.success());
    let key = fs::metadata(dir.path().join("pki/issuer.key")).unwrap();
    assert_eq!(key.permissions().mode() & 0o777, 0o600);
    assert!(failure(&gpuaas(dir.path(), &["pki", "init"], &[]).await).contains("already"));

    for (toml, env, named) in [
        (valid.to_owned(), None, "database.sealing_key"),
        (valid.replace("url", "uri"), None, "uri"),
        (format!("{valid}[mesh]\nlisten = 'everywhere'"), None, "mesh.listen"),
        (format!("{valid}[mesh.peers]\nsite_manager = 'no port'"), None, "mesh.peers.site_manager"),
        (valid.to_owned(), Some(("GPUAAS__DATABASE__MAX_CONNECTIONS", "many")), "max_connections"),
        (valid.to_owned(), Some(("SENTRY_DSN", "hunter2")), "mesh.sentry_dsn"),
        (valid.replace("2'", "2"), None, "line 3"),
        (String::new(), None, "database"),
    ] {
        let error = serve(&toml, env.as_slice()).await;
        assert!(error.contains(named) && !error.contains("hunter2"), "{named}: {error}");
    }
}

/// Children get SIGKILL when their parent dies, so dropping this ends them all.
fn dev(dir: &Path) -> Child {
    let log = fs::File::create(dir.join("dev.log")).unwrap();
    let mut command = Command::new(BINARY);
    command.args(["dev", "--port", "0", "--machines", "2", "--dir"]).arg(dir).kill_on_drop(true);
    command.env("XDG_STATE_HOME", dir);
    command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap()
}

async fn await_no_children(manifest: &Value) {
    for pid in manifest["pids"].as_object().unwrap().values() {
        // An orphan stays a zombie where nothing reaps it.
        let stat = || fs::read_to_string(format!("/proc/{pid}/stat"));
        let gone = || async { stat().map_or(true, |stat| stat.contains(") Z ")).then_some(()) };
        eventually("a child to end", gone).await;
    }
}

#[tokio::test]
async fn dev_mode_resumes_from_its_directory_and_leaves_no_child_behind() {
    devstack::install(&devstack::Store::ALL).await.unwrap();
    let dir = tempfile::Builder::new().prefix("gpuaas dev ").tempdir().unwrap();
    let mut first = dev(dir.path());
    let site = Site::await_ready(dir.path()).await;
    assert_eq!(site.manifest["pids"].as_object().unwrap().len(), 15);
    assert_eq!(site.operator().await.items("/api/tenants").await.len(), 0);
    assert_eq!(site.operator().await.available("h100-8").await, 2);
    let tenant = site.onboard("lasting", json!({})).await;
    let node = tenant.active_node(json!({})).await;
    let hardware = site.hardware(&node).await;
    assert!(failure(&gpuaas(dir.path(), &["dev", "--dir", "."], &[]).await).contains("in use"));

    kill_process(Pid::from_raw(first.id().unwrap().cast_signed()).unwrap(), Signal::INT).unwrap();
    assert!(first.wait().await.unwrap().success());
    assert!(!dir.path().join("dev.json").exists());
    await_no_children(&site.manifest).await;

    let mut second = dev(dir.path());
    let resumed = Site::await_ready(dir.path()).await;
    for key in ["api", "sim", "sites", "console", "prometheus", "webhook_secret"] {
        assert_eq!(resumed.manifest[key], site.manifest[key]);
    }
    let operator = resumed.operator().await;
    assert_eq!(operator.await_node(&node, "ACTIVE").await, node);
    assert_eq!(resumed.hardware(&node).await["vlans"], hardware["vlans"]);
    operator.release(&node, json!({"drain": true})).await.expect(202);
    operator.await_machine(&node, "AVAILABLE").await;

    second.kill().await.unwrap();
    await_no_children(&resumed.manifest).await;
}

#[test]
fn the_manuals_permission_table_is_the_codes() {
    let printed = std::process::Command::new(BINARY).arg("permissions").output().unwrap().stdout;
    let manual = include_str!("../../../../docs/permissions.md");
    assert!(printed == manual.as_bytes(), "run `cargo run -- permissions > docs/permissions.md`");
}
