use std::{
    fs,
    path::{Path, PathBuf},
};

use loadtest::site::Spec;
use reqwest::{ClientBuilder, Identity};
use serde_json::{Value, json};

use super::{Api, Shared, eventually, text};

pub const BINARY: &str = env!("CARGO_BIN_EXE_gpuaas");

/// A stack of a test's own, for tests that break things.
pub struct Stack {
    pub site: Site,
    _running: loadtest::site::Stack,
}

impl Stack {
    /// `overrides` is the text of `overrides.toml`. Prometheus runs only if that has a key for it.
    pub async fn start(machines: u32, overrides: &str) -> Self {
        Self::start_replicated(1, machines, overrides).await
    }

    pub async fn start_replicated(replicas: u8, machines: u32, overrides: &str) -> Self {
        let mut overrides: toml::Table = overrides.parse().unwrap();
        overrides.entry("prometheus").or_insert(false.into());
        let spec =
            Spec { replicas, overrides: overrides.to_string(), ..Spec::new(BINARY, machines) };
        let running = loadtest::site::Stack::start(&spec).await.unwrap();
        Self { site: Site::await_ready(&running.dir).await, _running: running }
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.site.warnings());
        }
    }
}

impl std::ops::Deref for Stack {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

/// A running stack, with calls that panic where the load tests' own would fail.
pub struct Site {
    pub dir: PathBuf,
    pub manifest: Value,
    pub inner: loadtest::site::Site,
    plain: reqwest::Client,
}

impl Site {
    /// One stack for all the tests that only need tenants of their own.
    pub async fn shared() -> Self {
        static SHARED: Shared = Shared::new();
        SHARED.site(Stack::start(96, "")).await
    }

    pub async fn await_ready(dir: &Path) -> Self {
        let inner = loadtest::site::Site::await_ready(dir).await.unwrap();
        let manifest = inner.read("dev.json").unwrap().parse().unwrap();
        let plain = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { dir: dir.to_owned(), manifest, inner, plain }
    }

    /// A file that `dev.json` names.
    pub fn file(&self, key: &str) -> PathBuf {
        self.dir.join(text(&self.manifest[key]))
    }

    /// The settings that a child was started with.
    pub fn settings(&self, child: &str) -> Value {
        self.inner.settings(child).unwrap()
    }

    pub fn log(&self, child: &str) -> String {
        self.inner.log(child).unwrap()
    }

    fn warnings(&self) -> String {
        let logs = self.manifest["pids"].as_object().unwrap().keys().map(|child| {
            let log = self.log(child);
            let lines =
                log.lines().filter(|it| it.contains(r#""WARN""#) || it.contains(r#""ERROR""#));
            let lines = lines.filter(|it| !it.contains("slow statement"));
            lines.rev().take(8).map(|line| format!("{child}: {line}\n")).collect::<String>()
        });
        logs.collect()
    }

    /// Trusts the stack's CA, and shows no certificate.
    pub fn https(&self) -> ClientBuilder {
        self.inner.https().unwrap()
    }

    /// The certificate and key `pki/NAME.*`.
    pub fn identity(&self, name: &str) -> Identity {
        let read = |extension| fs::read(self.dir.join(format!("pki/{name}.{extension}"))).unwrap();
        Identity::from_pem(&[read("pem"), read("key")].concat()).unwrap()
    }

    /// The portal's connection, without a token.
    pub fn portal(&self) -> Api {
        self.api(self.inner.portal_https().unwrap())
    }

    pub fn api(&self, client: ClientBuilder) -> Api {
        Api::new(client.build().unwrap(), text(&self.manifest["api"]))
    }

    pub async fn token(&self, realm: &str, claims: Value) -> String {
        self.inner.sim.token(realm, claims).await.unwrap()
    }

    pub async fn caller(&self, realm: &str, claims: Value) -> Api {
        self.portal().bearing(&self.token(realm, claims).await)
    }

    pub async fn operator(&self) -> Api {
        self.caller("platform", json!({"roles": ["Platform Super Admin"]})).await
    }

    pub async fn sim(&self, path: &str) -> Value {
        self.inner.sim.get(path).await.unwrap()
    }

    pub async fn sim_post(&self, path: &str, body: Value) -> Value {
        self.inner.sim.post(path, body).await.unwrap()
    }

    /// Runs a command that must succeed, as Lustre's operator would.
    pub async fn lustre(&self, command: &str) {
        let output = self.sim_post("/lustre/exec", json!({"command": command})).await;
        assert_eq!(output["exit"], 0, "{command}: {output}");
    }

    pub async fn break_device(&self, device: &str, kind: &str) {
        self.inner.sim.break_device(device, kind).await.unwrap();
    }

    pub async fn break_machine(&self, machine_id: &str, kind: &str) {
        self.inner.sim.break_machine(machine_id, kind).await.unwrap();
    }

    /// The physical truth about a node's machine.
    pub async fn hardware(&self, node: &Value) -> Value {
        self.sim(&format!("/machines/{}", text(&node["machine_id"]))).await
    }

    /// The webhooks about a node that the portal accepted, each with its parsed `event`.
    pub async fn webhooks(&self, node_id: &str) -> Vec<Value> {
        let mut calls = self.sim("/inbox").await["items"].as_array().unwrap().clone();
        for call in &mut calls {
            call["event"] = text(&call["body"]).parse().unwrap();
        }
        let accepted = |call: &Value| (200..300).contains(&call["status"].as_u64().unwrap());
        calls.retain(|call| call["event"]["data"]["node_id"] == node_id && accepted(call));
        calls
    }

    pub async fn await_webhooks(&self, node_id: &str, count: usize) -> Vec<Value> {
        eventually("webhooks", || async {
            Some(self.webhooks(node_id).await).filter(|calls| calls.len() >= count)
        })
        .await
    }

    pub async fn metrics(&self, service: &str) -> String {
        self.admin(service, "/metrics").await.unwrap()
    }

    /// `None` while the service is not up.
    pub async fn admin(&self, service: &str, path: &str) -> Option<String> {
        let url = format!("http://{}{path}", text(&self.settings(service)["mesh"]["admin_listen"]));
        self.plain.get(url).send().await.ok()?.text().await.ok()
    }
}
