//! A running simulator, and the least that a client of each device needs.

use std::time::{Duration, Instant};

use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};
use simulator::{Addresses, Config, Simulator};
use tempfile::TempDir;

pub const GPU: &str = "m00004";
pub const OTHER_GPU: &str = "m00005";

pub struct Site {
    pub at: Addresses,
    pub config: Config,
    pub http: Client,
    simulator: Simulator,
    dir: TempDir,
}

/// The status and the body. A body that is not JSON comes as a string.
pub async fn send(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    let status = response.status().as_u16();
    let text = response.text().await.unwrap();
    (status, serde_json::from_str(&text).unwrap_or(Value::String(text)))
}

pub async fn until(what: &str, holds: impl AsyncFn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds().await {
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

impl Site {
    pub async fn start() -> Self {
        Self::start_with(|_| {}).await
    }

    pub async fn start_with(adjust: impl FnOnce(&mut Config)) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut config = Config::on_free_ports(dir.path(), 4);
        adjust(&mut config);
        Self::open(config, dir).await
    }

    async fn open(config: Config, dir: TempDir) -> Self {
        let simulator = Simulator::start(config.clone()).await.unwrap();
        let http = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { at: simulator.addresses(), config, http, simulator, dir }
    }

    pub async fn restart_with(mut self, adjust: impl FnOnce(&mut Config)) -> Self {
        self.simulator.stop().await.unwrap();
        adjust(&mut self.config);
        Self::open(self.config, self.dir).await
    }

    pub async fn get(&self, path: &str) -> Value {
        let (status, body) = send(self.http.get(format!("http://{}{path}", self.at.control))).await;
        assert_eq!(status, 200, "{body}");
        body
    }

    pub async fn post(&self, path: &str, body: Value) -> (u16, Value) {
        send(self.http.post(format!("http://{}{path}", self.at.control)).json(&body)).await
    }

    /// Gives a fault to `devices/NAME` or `machines/ID`.
    pub async fn fault(&self, target: &str, kind: &str) {
        assert_eq!(self.post(&format!("/{target}/faults"), json!({"kind": kind})).await.0, 200);
    }

    pub async fn machine(&self, id: &str) -> Value {
        self.get(&format!("/machines/{id}")).await
    }

    pub async fn cabling(&self, id: &str) -> Value {
        let all = self.get("/cabling").await;
        all["items"].as_array().unwrap().iter().find(|m| m["machine_id"] == id).unwrap().clone()
    }

    pub fn maas(&self, method: Method, path: &str) -> RequestBuilder {
        let header = format!(
            r#"OAuth oauth_version="1.0", oauth_signature_method="PLAINTEXT", oauth_consumer_key="sim-consumer", oauth_token="sim-token", oauth_signature="%26sim-maas-secret", oauth_nonce="{}", oauth_timestamp="{}""#,
            uuid::Uuid::new_v4(),
            chrono::Utc::now().timestamp(),
        );
        let url = format!("http://{}/MAAS/api/2.0/{path}", self.at.maas);
        self.http.request(method, url).header("authorization", header)
    }

    pub async fn operate(&self, id: &str, op: &str, form: &[(&str, &str)]) -> (u16, Value) {
        send(self.maas(Method::POST, &format!("machines/{id}/?op={op}")).form(form)).await
    }

    pub async fn await_status(&self, id: &str, status: &str) {
        let read = async || send(self.maas(Method::GET, &format!("machines/{id}/"))).await.1;
        until(status, async || read().await["status_name"] == status).await;
    }

    pub async fn ndfc_token(&self) -> String {
        let login =
            json!({"userName": "admin", "userPasswd": "sim-ndfc-password", "domain": "local"});
        let (_, reply) =
            send(self.http.post(format!("http://{}/login", self.at.ndfc)).json(&login)).await;
        reply["jwttoken"].as_str().unwrap().to_owned()
    }

    pub async fn ndfc(&self, method: Method, path: &str, body: Value) -> (u16, Value) {
        let base = "appcenter/cisco/ndfc/api/v1/lan-fabric/rest/top-down/fabrics/gpu";
        let request = self.http.request(method, format!("http://{}/{base}/{path}", self.at.ndfc));
        send(request.bearer_auth(self.ndfc_token().await).json(&body)).await
    }

    /// The request that puts a machine's ports on a network, or takes them off.
    pub async fn attachment(&self, id: &str, network: &str, attach: bool) -> Value {
        let field = if attach { "switchPorts" } else { "detachSwitchPorts" };
        let cabling = self.cabling(id).await;
        let entries = cabling["ports"].as_array().unwrap().iter().map(|link| {
            json!({"fabric": "gpu", "serialNumber": link["switch"], field: link["port"], "vlan": 0, "deployment": true})
        });
        json!([{"networkName": network, "lanAttachList": entries.collect::<Value>()}])
    }

    pub async fn deploy_network(&self, network: &str) -> Value {
        self.ndfc(Method::POST, "networks/deployments", json!({"networkNames": network})).await.1
    }

    pub async fn await_network(&self, network: &str, status: &str) {
        let read =
            async || self.ndfc(Method::GET, &format!("networks/{network}"), json!({})).await.1;
        until(status, async || read().await["networkStatus"] == status).await;
    }

    pub async fn patch(&self, id: &str, network: &str, attach: bool) {
        let request = self.attachment(id, network, attach).await;
        self.ndfc(Method::POST, "networks/attachments", request).await;
        self.deploy_network(network).await;
        self.await_network(network, "DEPLOYED").await;
    }

    pub async fn deploy(&self, id: &str, user_data: &str) {
        self.patch(id, "provisioning", true).await;
        let form = [("distro_series", "custom/ubuntu-24.04"), ("user_data", user_data)];
        assert_eq!(self.operate(id, "deploy", &form).await.1["status_name"], "Deploying");
        self.await_status(id, "Deployed").await;
    }

    /// The exit status, and stdout followed by stderr.
    pub async fn sh(&self, command: &str) -> (u64, String) {
        let (_, reply) = self.post("/lustre/exec", json!({"command": command})).await;
        let text = ["stdout", "stderr"].map(|stream| reply[stream].as_str().unwrap()).concat();
        (reply["exit"].as_u64().unwrap(), text)
    }
}
