//! Apps against podman, Docker Compose and OpenSSH, and the manual's own commands and controller.

mod container;

use std::{fs, os::unix::fs::PermissionsExt};

use agent::apps::{Container, Renderer, Storage, Workload};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    harness::{
        Stack,
        apps::{image, path},
        text,
    },
    tools,
};

const HOSTILE: &str =
    "\"\n  privileged: true\n--privileged ${HOME} $(id) $$ \\ \u{85}\u{2028}\u{7f} é 🙂";

#[tokio::test]
async fn docker_compose_accepts_a_rendered_project_and_reads_values_as_values() {
    let server = Container {
        image: image("server"),
        entrypoint: Some("/bin/serve".into()),
        args: vec![HOSTILE.into(), String::new()],
        env: [("PLAIN".into(), HOSTILE.into())].into(),
        secret_env: [("TOKEN".into(), "pa$$ $word".into())].into(),
        gpus: vec![2, 3],
        ports: vec![(20_000, 8000)],
        storage: [
            ("/cache".into(), Storage::Local("cache".into())),
            (
                "/models".into(),
                Storage::Shared { mount_point: "/mnt/gpuaas/models".into(), read_only: true },
            ),
        ]
        .into(),
        depends_on: vec!["helper".into()],
        shared_memory_mb: Some(1024),
        memory_mb: Some(2048),
        cpus: Some(4),
    };
    let helper = Container { image: image("helper"), ..Container::default() };
    let workload = Workload {
        renderer: Renderer::Compose,
        containers: [("server".into(), server), ("helper".into(), helper)].into(),
    };
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("project");
    fs::write(&file, agent::apps::compose_project(&domain::InstanceId::generate(), 1, &workload))
        .unwrap();

    let mut compose = tools::command("docker-compose");
    compose.env("HOME", dir.path()).arg("--file").arg(&file).args(["config", "--format", "json"]);
    // Its output is a project again, and so escapes each dollar sign.
    let read: Value =
        tools::run(&mut compose).await.succeeded().replace("$$", "$").parse().unwrap();
    let server = &read["services"]["server"];
    assert_eq!(server["command"], json!([HOSTILE, ""]));
    assert_eq!(
        server["environment"],
        json!({"NVIDIA_VISIBLE_DEVICES": "void", "PLAIN": HOSTILE, "TOKEN": "pa$$ $word"})
    );
    assert_eq!(
        [&server["ports"][0]["host_ip"], &server["devices"][1]["source"]],
        ["127.0.0.1", "nvidia.com/gpu=3"]
    );
    assert_eq!(
        (&server["volumes"][1]["read_only"], server.get("privileged")),
        (&json!(true), None)
    );
    assert_eq!(read["services"]["helper"].get("devices"), None);
}

/// The `sh` blocks of a page, in order.
fn script(page: &str) -> Vec<String> {
    let page = fs::read_to_string(tools::in_repository(page)).unwrap();
    page.split("\n```sh\n")
        .skip(1)
        .map(|rest| rest.split_once("```").unwrap().0.to_owned())
        .collect()
}

#[tokio::test]
async fn the_guides_first_app_and_its_controller_work() {
    let port = devstack::ports::pick().unwrap();
    let stack =
        Stack::start(2, &format!("edge.api.token_only_listen = '127.0.0.1:{}'", port.number()))
            .await;
    let dir = tempfile::tempdir().unwrap();

    // The commands that lead to an ACTIVE node.
    let start = script("docs/api.md").into_iter().find(|it| it.contains("api() {")).unwrap();
    let start = start.replace("cd .gpuaas\n", "");
    let guide = script("docs/apps.md")
        .concat()
        .replace("../docs", tools::in_repository("docs").to_str().unwrap());
    let mut shell = Command::new("/bin/bash");
    let programs = format!("{}:/usr/bin:/bin", tools::path("curl").parent().unwrap().display());
    shell.env_clear().env("PATH", &programs).current_dir(&stack.dir);
    let printed = tools::run(shell.args(["-euc", &format!("{start}\n{guide}")])).await.succeeded();
    assert!(
        printed.contains("/lab/api/status\n") && printed.ends_with("DECOMMISSIONING\n"),
        "{printed}"
    );

    let tenant = stack.onboard("team", json!({})).await;
    let node = tenant.active_node(json!({})).await;
    let manual = fs::read_to_string(tools::in_repository("docs/apps.md")).unwrap();
    let routes = manual.split("```text\n").nth(1).unwrap().split_once("```").unwrap().0;
    let key = tenant
        .account("main", "controller", "CLIENT_SECRET", &Vec::from_iter(routes.lines()))
        .await;
    let app =
        tenant.published("ray", &json!({"version": "1", "member_roles": {"worker": {}}})).await;
    let instance =
        tenant.running(&app, &Value::Null, json!({"controller_id": key["account_id"]})).await;
    let credential = tenant.secret(json!({"name": "bootstrap", "kind": "SSH_KEY"})).await;

    // A simulated address is never dialled. This shows what ssh was given, with the key's public half.
    let ssh = dir.path().join("ssh");
    fs::write(&ssh, "#!/bin/sh\nssh-keygen -y -f \"$2\" && shift 6 && echo \"$@\"\n").unwrap();
    fs::set_permissions(&ssh, fs::Permissions::from_mode(0o755)).unwrap();
    let control = async |operation: Value| {
        tenant.admin.post(&format!("{}/operations", path(&instance)), &operation).await.expect(202);
        let mut python = tools::command("python");
        python
            .arg(tools::in_repository("docs/apps/controller.py"))
            .args([&instance["instance_id"], &credential["secret_id"]].map(text));
        python
            .env("PATH", format!("{}:{programs}", dir.path().display()))
            .env("SSL_CERT_FILE", stack.file("ca"));
        python
            .env("GPUAAS_URL", format!("https://127.0.0.1:{}", port.number()))
            .env("GPUAAS_REALM", "team");
        python
            .env("GPUAAS_CLIENT_ID", text(&key["account_id"]))
            .env("GPUAAS_CLIENT_SECRET", text(&key["secret"]));
        tools::run(&mut python).await.succeeded()
    };

    let printed = control(
        json!({"action": "ADD", "member": "w1", "role": "worker", "node_id": node["node_id"]}),
    )
    .await;
    let (public_key, address) = (text(&credential["public_key"]), text(&node["addresses"][0]));
    assert_eq!(printed, format!("{public_key}\nubuntu@{address} member add worker\nADD w1 done\n"));
    let line = format!("{public_key} gpuaas-app:{}", text(&instance["instance_id"]));
    assert_eq!(stack.hardware(&node).await["users"]["ubuntu"], json!([line]));
    assert_eq!(
        tenant.admin.get(&path(&instance)).await.expect(200)["members"][0]["state"],
        "READY"
    );

    control(json!({"action": "REMOVE", "member": "w1"})).await;
    tenant
        .admin
        .until(&path(&instance), |it| {
            it["members"] == json!([]) && it["bootstrap_keys"] == json!([])
        })
        .await;
    assert_eq!(stack.hardware(&node).await["users"]["ubuntu"], json!([]));
}
