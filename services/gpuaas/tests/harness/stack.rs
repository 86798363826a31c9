use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use reqwest::{Certificate, ClientBuilder, Identity};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{Api, eventually, text};

pub const BINARY: &str = env!("CARGO_BIN_EXE_gpuaas");

/// Stops the stack and removes its directory once our end of standard input closes, so that even a
/// killed test leaves nothing behind.
const GUARDED: &str = r#"
    dir=$1; shift
    "$@" & dev=$!
    read -r _
    kill $dev; wait
    rm -rf "$dir"
"#;

/// A stack of a test's own, for tests that break things.
pub struct Stack {
    pub site: Site,
    guard: Child,
}

impl Stack {
    /// `overrides` is the text of `overrides.toml`.
    pub async fn start(machines: u32, overrides: &str) -> Self {
        Self::start_replicated(1, machines, overrides).await
    }

    pub async fn start_replicated(replicas: u8, machines: u32, overrides: &str) -> Self {
        // A first install would outlast the wait below.
        devstack::install(&devstack::Store::ALL).await.unwrap();
        let dir = tempfile::Builder::new().prefix("gpuaas-e2e-").tempdir().unwrap().keep();
        fs::write(dir.join("overrides.toml"), overrides).unwrap();
        let log = File::create(dir.join("dev.log")).unwrap();
        let guard = Command::new("sh")
            .args(["-c", GUARDED, "sh"])
            .arg(&dir)
            .args([BINARY, "dev", "--port", "0", "--machines", &machines.to_string(), "--dir"])
            .arg(&dir)
            .args(["--replicas", &replicas.to_string()])
            .stdin(Stdio::piped())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        Self { site: Site::await_ready(&dir).await, guard }
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.site.warnings());
        }
        drop(self.guard.stdin.take());
        self.guard.wait().unwrap();
    }
}

impl std::ops::Deref for Stack {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

/// A running stack, as its `dev.json` describes it.
pub struct Site {
    pub dir: PathBuf,
    pub manifest: Value,
    plain: reqwest::Client,
}

impl Site {
    /// One stack for all the tests that only need tenants of their own.
    pub async fn shared() -> Self {
        static SHARED: OnceCell<Stack> = OnceCell::const_new();
        Self::await_ready(&SHARED.get_or_init(|| Stack::start(96, "")).await.dir).await
    }

    pub async fn await_ready(dir: &Path) -> Self {
        let manifest = eventually("dev.json", || async {
            let log = fs::read_to_string(dir.join("dev.log")).unwrap_or_default();
            assert!(!log.contains("error: "), "gpuaas dev failed:\n{log}");
            fs::read_to_string(dir.join("dev.json")).ok()
        })
        .await;
        let plain = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { dir: dir.to_owned(), manifest: manifest.parse().unwrap(), plain }
    }

    /// A file that `dev.json` names.
    pub fn file(&self, key: &str) -> PathBuf {
        self.dir.join(text(&self.manifest[key]))
    }

    /// The settings that a child was started with.
    pub fn settings(&self, child: &str) -> Value {
        let path = self.dir.join(format!("config/{child}.toml"));
        toml::from_str(&fs::read_to_string(path).unwrap()).unwrap()
    }

    pub fn log(&self, child: &str) -> String {
        fs::read_to_string(self.dir.join(format!("logs/{child}.log"))).unwrap()
    }

    fn warnings(&self) -> String {
        let logs = self.manifest["pids"].as_object().unwrap().keys().map(|child| {
            let log = self.log(child);
            let lines =
                log.lines().filter(|it| it.contains(r#""WARN""#) || it.contains(r#""ERROR""#));
            lines.rev().take(8).map(|line| format!("{child}: {line}\n")).collect::<String>()
        });
        logs.collect()
    }

    /// Trusts the stack's CA, and shows no certificate.
    pub fn https(&self) -> ClientBuilder {
        let roots = Certificate::from_pem_bundle(&fs::read(self.file("ca")).unwrap()).unwrap();
        reqwest::Client::builder().no_proxy().tls_certs_only(roots)
    }

    /// The certificate and key `pki/NAME.*`.
    pub fn identity(&self, name: &str) -> Identity {
        let read = |extension| fs::read(self.dir.join(format!("pki/{name}.{extension}"))).unwrap();
        Identity::from_pem(&[read("pem"), read("key")].concat()).unwrap()
    }

    /// The portal's connection, without a token.
    pub fn portal(&self) -> Api {
        let pem = [fs::read(self.file("cert")).unwrap(), fs::read(self.file("key")).unwrap()];
        self.api(self.https().identity(Identity::from_pem(&pem.concat()).unwrap()))
    }

    pub fn api(&self, client: ClientBuilder) -> Api {
        Api::new(client.build().unwrap(), text(&self.manifest["api"]))
    }

    pub async fn token(&self, realm: &str, claims: Value) -> String {
        let minted = self.sim_post("/token", json!({"realm": realm, "claims": claims})).await;
        text(&minted["access_token"]).to_owned()
    }

    pub async fn caller(&self, realm: &str, claims: Value) -> Api {
        self.portal().bearing(&self.token(realm, claims).await)
    }

    pub async fn operator(&self) -> Api {
        self.caller("platform", json!({"roles": ["Platform Super Admin"]})).await
    }

    pub async fn sim(&self, path: &str) -> Value {
        let reply = self.plain.get(format!("{}{path}", text(&self.manifest["sim"]))).send().await;
        reply.unwrap().error_for_status().unwrap().json().await.unwrap()
    }

    pub async fn sim_post(&self, path: &str, body: Value) -> Value {
        let request = self.plain.post(format!("{}{path}", text(&self.manifest["sim"]))).json(&body);
        request.send().await.unwrap().error_for_status().unwrap().json().await.unwrap()
    }

    pub async fn break_device(&self, device: &str, kind: &str) {
        self.sim_post(&format!("/devices/{device}/faults"), json!({"kind": kind})).await;
    }

    pub async fn break_machine(&self, machine_id: &str, kind: &str) {
        self.sim_post(&format!("/machines/{machine_id}/faults"), json!({"kind": kind})).await;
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
