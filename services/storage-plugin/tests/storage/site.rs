//! A simulated site with the service running beside it.

use std::{sync::Arc, time::Duration};

use devstack::testing::{self, eventually};
use domain::{DirectoryId, Result};
use proto::{
    common::v1::SetupState,
    storage::v1::{
        Directory, EnsureDirectoryRequest, MapMachineRequest, MapMachineResponse,
        RemoveDirectoryRequest, storage_service_server::StorageService,
    },
};
use serde_json::{Value, json};
use simulator::{LustreVersion, Simulator, SshKeys};
use storage_plugin::{
    api::Api,
    config,
    drivers::lustre::Lustre,
    reconcile::{Context, Directories, Mappings},
    store::Store,
};
use tempfile::TempDir;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic::Request;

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
        Self::start_in(TempDir::new().unwrap(), version).await
    }

    /// A separate site that admits the same client key.
    pub async fn twin(&self) -> Self {
        let dir = TempDir::new().unwrap();
        let keys = SshKeys::ensure(dir.path()).unwrap();
        std::fs::copy(&self.settings.private_key_file, keys.client_key).unwrap();
        Self::start_in(dir, LustreVersion::default()).await
    }

    async fn start_in(dir: TempDir, version: LustreVersion) -> Self {
        let mut config = simulator::Config::on_free_ports(dir.path(), 64);
        config.lustre_version = version;
        config.delays.slow = Duration::from_millis(200);
        let keys = SshKeys::ensure(dir.path()).unwrap();
        let simulator = Simulator::start(config).await.unwrap();
        let address = simulator.addresses().lustre.to_string();
        let mgs = config::Host { address, host_key: keys.host_key };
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

/// The service, with both loops running until the test ends.
pub struct Plugin {
    pub store: Store,
    api: Api,
    loops: JoinSet<anyhow::Result<()>>,
    shutdown: CancellationToken,
}

/// The default release, with the default settings.
pub async fn start() -> (Sim, Plugin) {
    let sim = Sim::start(LustreVersion::default()).await;
    let plugin = Plugin::start(Some(&sim.settings)).await;
    (sim, plugin)
}

pub fn request(tenant_id: &str, quota_gb: Option<u64>) -> EnsureDirectoryRequest {
    let directory_id = DirectoryId::generate().into();
    EnsureDirectoryRequest { tenant_id: tenant_id.into(), directory_id, quota_gb }
}

impl Plugin {
    pub async fn start(settings: Option<&config::Lustre>) -> Self {
        let key = store::Sealer::generate_key().unwrap();
        let store = Store::open(&store::Config::new(testing::mongodb().await, key)).await.unwrap();
        Self::start_on(store, settings)
    }

    /// Starts again on the same records, with other settings.
    pub async fn restart(self, settings: Option<&config::Lustre>) -> Self {
        self.shutdown.cancel();
        self.loops.join_all().await;
        Self::start_on(self.store, settings)
    }

    fn start_on(store: Store, settings: Option<&config::Lustre>) -> Self {
        let lustre = settings.map(|settings| Lustre::new(settings).unwrap());
        let context = Arc::new(Context { store: store.clone(), lustre });
        let (config, shutdown) = (reconcile::Config::default(), CancellationToken::new());
        let (directories, mut loops) = (Directories(Arc::clone(&context)), JoinSet::new());
        loops.spawn(reconcile::run(
            config,
            store.directories.clone(),
            directories,
            shutdown.clone(),
        ));
        loops.spawn(reconcile::run(
            config,
            store.mappings.clone(),
            Mappings(Arc::clone(&context)),
            shutdown.clone(),
        ));
        Self { api: Api::new(context), store, loops, shutdown }
    }

    pub async fn ensure(&self, request: &EnsureDirectoryRequest) -> Result<Directory> {
        Ok(self.api.ensure_directory(Request::new(request.clone())).await?.into_inner())
    }

    pub async fn remove(&self, created: &EnsureDirectoryRequest) -> Result<Directory> {
        self.ask_to_remove(created, false).await
    }

    pub async fn destroy(&self, created: &EnsureDirectoryRequest) -> Result<Directory> {
        self.ask_to_remove(created, true).await
    }

    async fn ask_to_remove(
        &self,
        created: &EnsureDirectoryRequest,
        destroy_files: bool,
    ) -> Result<Directory> {
        let EnsureDirectoryRequest { tenant_id, directory_id, .. } = created.clone();
        let request = RemoveDirectoryRequest { tenant_id, directory_id, destroy_files };
        Ok(self.api.remove_directory(Request::new(request)).await?.into_inner())
    }

    /// Repeats the request until its answer is as `wanted`.
    pub async fn until(
        &self,
        request: &EnsureDirectoryRequest,
        wanted: impl Fn(&Directory) -> bool,
    ) -> Directory {
        let answer = || async { Some(self.ensure(request).await.unwrap()).filter(&wanted) };
        eventually("the directory is as wanted", answer).await
    }

    pub async fn reaches(&self, request: &EnsureDirectoryRequest, state: SetupState) -> Directory {
        let settled = |directory: &Directory| {
            !matches!(directory.state(), SetupState::Pending | SetupState::Deleting)
        };
        let directory = self.until(request, settled).await;
        assert_eq!(directory.state(), state, "{directory:?}");
        directory
    }

    /// Gives the nodemap of the tenant's new directory.
    pub async fn onboard(&self, tenant_id: &str) -> String {
        self.reaches(&request(tenant_id, None), SetupState::Active).await.nodemap
    }

    pub async fn map(
        &self,
        machine: &Machine,
        generation: u64,
        tenant_id: &str,
    ) -> Result<MapMachineResponse> {
        let request = Request::new(MapMachineRequest {
            machine_id: machine.id.clone(),
            generation,
            ib_address: machine.address.clone(),
            tenant_id: tenant_id.into(),
        });
        Ok(self.api.map_machine(request).await?.into_inner())
    }

    pub async fn settle(
        &self,
        machine: &Machine,
        generation: u64,
        tenant: &str,
    ) -> MapMachineResponse {
        let answer = || async {
            Some(self.map(machine, generation, tenant).await.unwrap()).filter(|reply| reply.settled)
        };
        eventually("the mapping settles", answer).await
    }

    /// Asserts that the mapping waits, and for what.
    pub async fn stalls(&self, machine: &Machine, generation: u64, tenant: &str, reason: &str) {
        let stalled = || async {
            let reply = self.map(machine, generation, tenant).await.unwrap();
            assert!(!reply.settled);
            reply.waiting_for.contains(reason).then_some(())
        };
        eventually(reason, stalled).await;
    }
}
