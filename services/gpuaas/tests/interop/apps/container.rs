//! The real agent runs a real container, and the ingress reaches it. Podman needs root here.

use std::{
    fs,
    path::{Path, PathBuf},
    process,
};

use futures::{SinkExt, StreamExt};
use loadtest::site::RealHost;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, handshake::derive_accept_key, protocol::Role},
};

use super::HOSTILE;
use crate::{
    harness::{
        BINARY, Stack,
        apps::{PUBLIC_KEY, endpoint, manifest, path},
        eventually,
        terminal::UPGRADE,
        text,
    },
    tools,
};

const GPU_MACHINE: &str = "m00004";

/// Removes its containers when it is dropped.
struct Podman(PathBuf);

impl Podman {
    fn install(host: &RealHost) -> Self {
        let (debian, home) = (tools::in_repository(".ci/tools/debian"), host.path("podman"));
        let wrapper = tools::script("apps/podman");
        host.script(
            "podman",
            &format!("DEBIAN={debian:?} PODMAN_HOME={home:?} exec {wrapper:?} \"$@\""),
        )
        .unwrap();
        host.script("rm", "exec /bin/rm \"$@\"").unwrap();
        Self(host.path("bin/podman"))
    }

    async fn run(&self, arguments: &[&str]) -> String {
        tools::run(Command::new(&self.0).env_clear().args(arguments))
            .await
            .succeeded()
            .trim()
            .to_owned()
    }

    /// Of Node, its libraries and the server. Gives the image, and the paths of the last two within it.
    async fn build_image(&self, host: &RealHost) -> [String; 3] {
        let files = [tools::path("node"), tools::script("apps/server.js")]
            .map(|it| it.canonicalize().unwrap());
        let libraries = tools::run(Command::new("ldd").arg(&files[0])).await.succeeded();
        let libraries = libraries
            .split_whitespace()
            .filter(|it| it.starts_with('/'))
            .map(|it| it.replace("/bin/../", "/"));
        let archive = host.path("image.tar");
        tools::run(Command::new("tar").arg("-chf").arg(&archive).args(&files).args(libraries))
            .await
            .succeeded();

        let (name, policy) = (
            "localhost/test/server",
            tools::in_repository(".ci/tools/debian/etc/containers/policy.json"),
        );
        self.run(&[
            "import",
            "--signature-policy",
            policy.to_str().unwrap(),
            archive.to_str().unwrap(),
            name,
        ])
        .await;
        let digest = self.run(&["image", "inspect", "--format", "{{.Digest}}", name]).await;
        let [node, server] = files.map(|it| it.display().to_string());
        [format!("{name}@{digest}"), node, server]
    }
}

impl Drop for Podman {
    fn drop(&mut self) {
        let _ = process::Command::new(&self.0)
            .env_clear()
            .args(["rm", "--all", "--force", "--time=0"])
            .output();
    }
}

#[tokio::test]
async fn http_and_a_websocket_reach_a_real_container_through_the_ingress() {
    let port = devstack::ports::pick().unwrap();
    let stack =
        Stack::start(1, &format!("compass-orchestrator.apps.ports = [{0}, {0}]", port.number()))
            .await;
    let tenant = stack.onboard("real", json!({})).await;
    stack.break_machine(GPU_MACHINE, "no_agent").await;
    let (admin, order) = (&tenant.admin, tenant.order(json!({})).await.expect(202));
    let host = RealHost::of(&stack.inner, Path::new(BINARY), GPU_MACHINE).await.unwrap();
    let podman = Podman::install(&host);
    let mut agent = host.start().unwrap();
    let [image, program, script] = podman.build_image(&host).await;
    let node = admin.await_node(&order, "ACTIVE").await;

    let web = json!({"service": "main", "port": 8080, "exposure_modes": ["platform_proxy"], "proxy": {"base_url_mode": "platform_path"}});
    let mut good = manifest(json!({"artifacts": {"main": image}, "endpoints": {"web": web}}));
    good["execution"]["services"]["main"]["entrypoint"] = program.into();
    good["execution"]["services"]["main"]["args"] = json!([script, "{{ parameters.greeting }}"]);
    let app = tenant.published("server", &good).await;
    let secret = tenant.secret(json!({"name": "token", "value": "a \"b\" #c $d"})).await;
    let wish =
        json!({"parameters": {"greeting": HOSTILE}, "secrets": {"token": secret["secret_id"]}});
    let instance = tenant.running(&app, &node, wish).await;
    let (own, url) = (path(&instance), text(&endpoint(&instance, "web")["url"]));

    let (token, http) = (
        stack.project_token(&tenant, "main", "Cell VM Admin").await,
        stack.visitor().build().unwrap(),
    );
    let await_start = async |starts: u32| {
        eventually("the server to answer", || async {
            let seen: Value =
                http.get(url).bearer_auth(&token).send().await.unwrap().json().await.unwrap();
            (seen["starts"] == starts).then_some(seen)
        })
        .await
    };
    let seen = await_start(1).await;
    assert!(url.ends_with(text(&seen["url"])) && seen["url"] != "/", "{seen}");
    assert_eq!(
        [&seen["args"], &seen["env"]["GREETING"], &seen["env"]["TOKEN"]],
        [&json!([HOSTILE]), &json!(HOSTILE), &json!("a \"b\" #c $d")]
    );
    assert_eq!(
        (&seen["headers"]["x-gpuaas-tenant"], seen["headers"].get("authorization")),
        (&json!("real"), None)
    );
    assert!(
        !fs::read_to_string(host.path("calls")).unwrap().contains("#c $d"),
        "the secret was an argument"
    );
    assert!(
        text(&admin.get(&format!("{own}/logs")).await.expect(200)["text"])
            .ends_with(" listening\n")
    );

    // Its end comes only after its start has been read.
    let mut stream = http.get(format!("{url}stream")).bearer_auth(&token).send().await.unwrap();
    assert_eq!(stream.chunk().await.unwrap().unwrap(), "first");
    await_start(1).await;
    assert_eq!(stream.text().await.unwrap(), "last");

    let request = stack.visitor().http1_only().build().unwrap().get(url).bearer_auth(&token);
    let reply = UPGRADE
        .iter()
        .fold(request, |it, &(name, value)| it.header(name, value))
        .send()
        .await
        .unwrap();
    assert_eq!(reply.headers()["sec-websocket-accept"], derive_accept_key(UPGRADE[3].1.as_bytes()));
    let mut socket =
        WebSocketStream::from_raw_socket(reply.upgrade().await.unwrap(), Role::Client, None).await;
    socket.send(Message::text("hello")).await.unwrap();
    assert_eq!(socket.next().await.unwrap().unwrap(), Message::text("hello"));

    // What a reboot leaves: a stopped container, and an agent that has only its files.
    agent.kill().await.unwrap();
    podman.run(&["stop", "--all"]).await;
    let _agent = host.start().unwrap();
    await_start(2).await;

    host.write("home/.ssh/authorized_keys", &format!("{PUBLIC_KEY} by-hand\n")).unwrap();
    let keys = || fs::read_to_string(host.path("home/.ssh/authorized_keys")).unwrap();
    admin
        .put(
            &format!("{own}/bootstrap-keys/{}", text(&node["node_id"])),
            &json!({"public_key": PUBLIC_KEY}),
        )
        .await
        .expect(202);
    admin.until(&own, |it| it["bootstrap_keys"][0]["state"] == "INSTALLED").await;
    assert_eq!(keys().lines().count(), 2);

    for (version, field, value, reason) in [
        ("2", "args", json!(["--eval", "process.exit(3)"]), "main exited with code 3"),
        ("3", "entrypoint", json!("/absent"), "/absent"),
    ] {
        let mut bad = good.clone();
        (bad["version"], bad["execution"]["services"]["main"][field]) = (version.into(), value);
        admin.publish(&app, &bad).await;
        admin.post(&format!("{own}/upgrade"), &json!({"app_version": version})).await.expect(202);
        admin
            .until(&own, |it| it["state"] == "FAILED" && text(&it["reason"]).contains(reason))
            .await;
    }
    admin.post(&format!("{own}/upgrade"), &json!({"app_version": "1"})).await.expect(202);
    await_start(3).await;

    admin.delete(&own).await.expect(202);
    admin.await_state(&own, "DECOMMISSIONED").await;
    assert_eq!(
        [
            podman.run(&["ps", "--all", "--quiet"]).await,
            podman.run(&["volume", "ls", "--quiet"]).await
        ],
        ["", ""]
    );
    assert_eq!(keys(), format!("{PUBLIC_KEY} by-hand\n"));
    assert_eq!(fs::read_dir(host.path("state/apps")).unwrap().count(), 0);
}
