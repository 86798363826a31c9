//! The simulated site.

use std::time::Duration;

use serde_json::{Value, json};
use simulator::{LustreVersion, Simulator, SshKeys};
use storage_plugin::{
    config,
    drivers::lustre::output::{Limits, Quota},
};
use tempfile::TempDir;

pub const VERSIONS: [LustreVersion; 4] =
    [LustreVersion::V2_14, LustreVersion::V2_15, LustreVersion::V2_16, LustreVersion::V2_17];

pub struct Sim {
    pub settings: config::Lustre,
    simulator: Simulator,
    http: reqwest::Client,
    _dir: TempDir,
}

pub struct Machine {
    pub id: String,
    pub address: String,
}

impl Sim {
    pub async fn start(version: LustreVersion) -> Self {
        let dir = TempDir::new().unwrap();
        let mut config = simulator::Config::on_free_ports(dir.path(), 64);
        config.lustre_version = version;
        config.delays.slow = Duration::from_millis(200);
        let keys = SshKeys::ensure(dir.path()).unwrap();
        let simulator = Simulator::start(config).await.unwrap();
        let address = simulator.addresses().lustre.to_string();
        let mgs = config::Address { address, host_key: keys.host_key }.into();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { settings: config::Lustre::new(mgs, keys.client_key), simulator, http, _dir: dir }
    }

    async fn control(&self, path: &str, body: Option<Value>) -> Value {
        let url = format!("http://{}{path}", self.simulator.addresses().control);
        let request = match body {
            Some(body) => self.http.post(url).json(&body),
            None => self.http.get(url),
        };
        request.send().await.unwrap().error_for_status().unwrap().json().await.unwrap()
    }

    /// Runs a command as the site's operator would. `None` if it fails.
    pub async fn try_exec(&self, command: &str) -> Option<String> {
        let output = self.control("/lustre/exec", Some(json!({ "command": command }))).await;
        let succeeded = output["exit"].as_u64().expect("an exit status") == 0;
        succeeded.then(|| output["stdout"].as_str().unwrap().trim().to_owned())
    }

    pub async fn exec(&self, command: &str) -> String {
        self.try_exec(command).await.unwrap_or_else(|| panic!("`{command}` failed"))
    }

    pub async fn parameter(&self, nodemap: &str, name: &str) -> Option<String> {
        self.try_exec(&format!("lctl get_param -n nodemap.{nodemap}.{name}")).await
    }

    pub async fn fault(&self, kind: &str) {
        self.control("/devices/lustre/faults", Some(json!({ "kind": kind }))).await;
    }

    /// Replaces them all, so an empty object heals.
    pub async fn conditions(&self, conditions: Value) {
        self.control("/lustre/conditions", Some(conditions)).await;
    }

    /// Opens the management address of `primary`, `partner` or `mds`.
    pub async fn host(&self, server: &str) -> config::Address {
        let opened = self.control(&format!("/lustre/hosts/{server}"), Some(json!({}))).await;
        serde_json::from_value(opened).unwrap()
    }

    pub async fn exec_on(&self, server: &str, command: &str, input: &str) -> Value {
        let body = json!({ "command": command, "input": input });
        self.control(&format!("/lustre/hosts/{server}/exec"), Some(body)).await
    }

    pub async fn commands(&self) -> u64 {
        self.control("/lustre/commands", None).await["count"].as_u64().unwrap()
    }

    pub async fn project_of(&self, path: &str) -> String {
        self.exec(&format!("lfs project -d {path}")).await[..6].to_owned()
    }

    pub async fn limits(&self, project: &str) -> Limits {
        let printed = self.exec(&format!("lfs quota -q -p {project} /lustre")).await;
        Quota::parse(&printed).unwrap().limits
    }

    /// To whom one gateway exports the path, each as `ADDRESS rw` or `ADDRESS ro`.
    pub async fn exports(&self, server: &str, path: &str) -> Vec<String> {
        let state = self.state().await;
        let exports = state["exports"].as_array().unwrap().iter();
        let clients = exports
            .filter(|export| export["host"] == server && export["path"] == path)
            .flat_map(|export| export["clients"].as_object().unwrap());
        let access = |options: &Value| if options["writable"] == true { "rw" } else { "ro" };
        clients.map(|(client, options)| format!("{client} {}", access(options))).collect()
    }

    /// All that Lustre holds.
    pub async fn state(&self) -> Value {
        self.control("/devices/lustre", None).await
    }

    /// Those with InfiniBand.
    pub async fn machines(&self) -> Vec<Machine> {
        let cabling = self.control("/cabling", None).await;
        let machine = |item: &Value| {
            let address = item["ib_address"].as_str().filter(|address| !address.is_empty())?;
            Some(Machine { id: item["machine_id"].as_str()?.into(), address: address.into() })
        };
        cabling["items"].as_array().unwrap().iter().filter_map(machine).collect()
    }

    pub async fn nodemap_of(&self, machine: &Machine) -> Option<String> {
        let truth = self.control(&format!("/machines/{}", machine.id), None).await;
        truth["nodemap"].as_str().map(str::to_owned)
    }

    pub async fn add_range(&self, nodemap: &str, addresses: &str) {
        self.exec(&format!("lctl nodemap_add_range --name {nodemap} --range '{addresses}@o2ib'"))
            .await;
    }
}
