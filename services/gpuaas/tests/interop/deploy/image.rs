//! The image, built and run by podman. That needs root here.

use std::{fs, path::PathBuf, process};

use reqwest::{Certificate, Client};
use serde_json::Value;
use tokio::process::Command;

use super::{Host, SECRETS, compose_services};
use crate::{
    harness::{BINARY, eventually, text},
    tools,
};

const IMAGE: &str = "localhost/gpuaas";

/// Its home. Removes its containers when it is dropped.
struct Podman(PathBuf);

impl Podman {
    fn command(&self) -> process::Command {
        let mut podman = process::Command::new(tools::script("apps/podman"));
        podman.env_clear().env("PODMAN_HOME", &self.0);
        podman.env("DEBIAN", tools::in_repository(".ci/tools/debian"));
        podman
    }

    async fn run(&self, arguments: &[&str]) -> tools::Outcome {
        tools::run_at_length(Command::from(self.command()).args(arguments)).await
    }
}

impl Drop for Podman {
    fn drop(&mut self) {
        let _ = self.command().args(["rm", "--all", "--force", "--time=0"]).output();
    }
}

/// As the Compose file runs it, but in a network of its own.
#[tokio::test]
async fn the_image_serves_the_edge_without_root_and_on_a_read_only_file_system() {
    let (host, services) = tokio::join!(Host::prepare(), compose_services());
    let podman = Podman(host.path("podman"));
    build(&podman, &host).await;

    let (edge, port) = (&services["edge"], devstack::ports::pick().unwrap());
    let publish = format!("--publish=127.0.0.1:{}:8443", port.number());
    let options = options_of(edge, &host);
    let mut run = vec!["run", "--detach", "--name=edge", &publish];
    run.extend(options.iter().map(String::as_str).chain([IMAGE]));
    run.extend(edge["command"].as_array().unwrap().iter().map(text));
    podman.run(&run).await.succeeded();

    let roots = Certificate::from_pem_bundle(host.read(&format!("{SECRETS}/ca/ca.pem")).as_bytes());
    let https = Client::builder().no_proxy().tls_certs_only(roots.unwrap()).build().unwrap();
    let url = format!("https://127.0.0.1:{}/api/tenants", port.number());
    let reply = eventually("the edge", || async { https.get(&url).send().await.ok() }).await;
    assert_eq!(reply.status(), 401);
    assert!(reply.text().await.unwrap().contains("needs the portal's client certificate"));

    let pid = podman.run(&["inspect", "--format={{.State.Pid}}", "edge"]).await.succeeded();
    let about = |file| fs::read_to_string(format!("/proc/{}/{file}", pid.trim())).unwrap();
    for line in ["Uid:\t65532\t65532", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1"] {
        assert!(about("status").contains(line), "{}", about("status"));
    }
    podman.run(&["exec", "edge", "gpuaas", "pki", "init", "--dir=/pki"]).await.failed("Read-only");
    podman.run(&["exec", "edge", "sh"]).await.failed("not found");

    // As the first process, it gets no default handler for SIGTERM.
    podman.run(&["stop", "--time=40", "edge"]).await.succeeded();
    let code = podman.run(&["inspect", "--format={{.State.ExitCode}}", "edge"]).await.succeeded();
    assert_eq!(code.trim(), "0");
}

async fn build(podman: &Podman, host: &Host) {
    let (container, files) = (tools::in_repository("deploy/container"), host.path("rootfs"));
    tools::run(Command::new(container.join("stage")).arg(BINARY).arg(&files)).await.succeeded();
    // A debug build's symbols would be copied several times over.
    tools::run(Command::new("strip").arg(files.join("usr/local/bin/gpuaas"))).await.succeeded();
    let policy = tools::in_repository(".ci/tools/debian/etc/containers/policy.json");
    let [file, policy, files] =
        [container.join("Containerfile"), policy, files].map(|it| it.display().to_string());
    let build = ["build", "--layers=false", "--signature-policy", &policy, "--file", &file];
    podman.run(&[&build[..], &["--tag", IMAGE, &files]].concat()).await.succeeded();
}

/// podman's options for the keys of a Compose service that confine it.
fn options_of(service: &Value, host: &Host) -> Vec<String> {
    let list = |key: &str| service[key].as_array().unwrap().iter();
    let volume = |it: &Value| {
        let (source, target) = (host.path(text(&it["source"])), text(&it["target"]));
        let mode = if it["read_only"] == true { "ro" } else { "rw" };
        format!("--volume={}:{target}:{mode}", source.display())
    };
    // Docker, unlike podman, adds no writable /tmp.
    [format!("--read-only={}", service["read_only"]), "--read-only-tmpfs=false".to_owned()]
        .into_iter()
        .chain(list("cap_drop").map(|it| format!("--cap-drop={}", text(it))))
        .chain(list("security_opt").map(|it| format!("--security-opt={}", text(it))))
        .chain(list("volumes").map(volume))
        .collect()
}
