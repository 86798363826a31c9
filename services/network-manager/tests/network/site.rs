//! One simulated site with the service running on it.

use std::collections::BTreeSet;

use devstack::testing::{self, eventually};
use domain::{NetworkId, Result};
use network_manager::{Api, Config};
use proto::{
    common::v1::{SetupState, SwitchPort},
    network::v1::{network_service_server::NetworkService, *},
};
use serde_json::{Value, json};
use simulator::Simulator;
use tempfile::TempDir;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::Request;

use crate::relay::Relay;

pub const STORAGE: [&str; 2] = ["0002c90300ff0001", "0002c90300ff0002"];
const SEALING_KEY: &str = "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";

pub struct Site {
    pub api: Api,
    pub ndfc: Relay,
    pub ufm: Relay,
    pub config: Config,
    http: reqwest::Client,
    loops: DropGuard,
    simulator: Simulator,
    _dir: TempDir,
}

/// What the devices have of one machine.
#[derive(Debug, Default, PartialEq, serde::Deserialize)]
pub struct Truth {
    pub vlans: BTreeSet<u32>,
    pub shared_vlans: BTreeSet<u32>,
    pub pkeys: Vec<String>,
}

impl Truth {
    pub fn parked() -> Self {
        Self { shared_vlans: [901, 902].into(), ..Self::default() }
    }

    pub fn joined(network: &Network) -> Self {
        let Vlans { control_plane, gpu_worker, load_balancer, .. } = network.vlans.unwrap();
        Self {
            vlans: [control_plane, gpu_worker, load_balancer].into(),
            shared_vlans: [901].into(),
            pkeys: Some(network.pkey.clone()).into_iter().filter(|it| !it.is_empty()).collect(),
        }
    }
}

pub fn settings(database: &str, ndfc: &str, ufm: &str) -> Config {
    let login = simulator::Credentials::default();
    serde_json::from_value(json!({
        "database": { "url": database, "sealing_key": SEALING_KEY },
        "ndfc": {
            "url": ndfc,
            "username": login.ndfc_username,
            "password": login.ndfc_password,
            "fabric": "gpu",
        },
        "ufm": { "url": ufm, "token": login.ufm_token, "storage_guids": STORAGE },
    }))
    .unwrap()
}

impl Site {
    pub async fn start() -> Self {
        Self::with(|_| {}, |_| {}).await
    }

    pub async fn with(
        shape: impl FnOnce(&mut simulator::Config),
        adjust: impl FnOnce(&mut Config),
    ) -> Self {
        let dir = TempDir::new().unwrap();
        let mut world = simulator::Config::on_free_ports(dir.path(), 8);
        shape(&mut world);
        let simulator = Simulator::start(world).await.unwrap();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let ndfc = Relay::to(simulator.addresses().ndfc, http.clone()).await;
        let ufm = Relay::to(simulator.addresses().ufm, http.clone()).await;
        let mut config = settings(&testing::mongodb().await, &ndfc.url, &ufm.url);
        adjust(&mut config);
        let (api, loops) = launch(&config).await;
        Self { api, ndfc, ufm, config, http, loops, simulator, _dir: dir }
    }

    /// Abandons whatever the loops are doing, and starts afresh on the same records.
    pub async fn restart(&mut self) {
        (self.api, self.loops) = launch(&self.config).await;
    }

    pub async fn ensure(&self, tenant: &str, id: &NetworkId) -> Result<Network> {
        let request = EnsureNetworkRequest { tenant_id: tenant.into(), network_id: id.to_string() };
        Ok(self.api.ensure_network(Request::new(request)).await?.into_inner())
    }

    /// Asks for a new network until it has settled, one way or the other.
    pub async fn try_create(&self, tenant: &str) -> Network {
        let id = NetworkId::generate();
        eventually("the network to settle", || async {
            Some(self.ensure(tenant, &id).await.unwrap())
                .filter(|it| it.state() != SetupState::Pending)
        })
        .await
    }

    pub async fn create(&self, tenant: &str) -> Network {
        let network = self.try_create(tenant).await;
        assert_eq!(network.state(), SetupState::Active, "{}", network.reason);
        network
    }

    pub async fn ask_to_remove(&self, tenant: &str, id: &str) -> Result<Network> {
        let request = RemoveNetworkRequest { tenant_id: tenant.into(), network_id: id.into() };
        Ok(self.api.remove_network(Request::new(request)).await?.into_inner())
    }

    pub async fn remove(&self, network: &Network) {
        eventually("the network to be deleted", || async {
            let network =
                self.ask_to_remove(&network.tenant_id, &network.network_id).await.unwrap();
            (network.state() == SetupState::Deleted).then_some(())
        })
        .await;
    }

    pub async fn resolve(&self, tenant: &str, id: &str) -> Result<Network> {
        let request = ResolveNetworkRequest { tenant_id: tenant.into(), network_id: id.into() };
        Ok(self.api.resolve_network(Request::new(request)).await?.into_inner())
    }

    /// The GPU machines, each as the request that parks it at generation 0.
    pub async fn machines(&self) -> Vec<PlaceMachineRequest> {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let port =
            |port: &Value| SwitchPort { switch: text(&port["switch"]), port: text(&port["port"]) };
        let cabling = self.control("cabling").await;
        let machines = list(&cabling["items"]).filter(|machine| machine["flavor"] == "h100-8");
        machines
            .map(|machine| PlaceMachineRequest {
                machine_id: text(&machine["machine_id"]),
                placement: Placement::Parked.into(),
                ports: list(&machine["ports"]).map(port).collect(),
                ib_guids: list(&machine["ib_guids"]).map(text).collect(),
                ..Default::default()
            })
            .collect()
    }

    pub async fn place(&self, request: &PlaceMachineRequest) -> Result<PlaceMachineResponse> {
        Ok(self.api.place_machine(Request::new(request.clone())).await?.into_inner())
    }

    pub async fn settle(&self, request: PlaceMachineRequest) -> PlaceMachineResponse {
        eventually("the placement to settle", || async {
            Some(self.place(&request).await.unwrap()).filter(|reply| reply.settled)
        })
        .await
    }

    /// Asks for a placement until it says that it waits for something containing `reason`.
    pub async fn held_up_by(&self, request: PlaceMachineRequest, reason: &str) {
        eventually(reason, || async {
            let reply = self.place(&request).await.unwrap();
            assert!(!reply.settled);
            reply.waiting_for.contains(reason).then_some(())
        })
        .await;
    }

    pub async fn truth(&self, machine: &PlaceMachineRequest) -> Truth {
        let path = format!("machines/{}", machine.machine_id);
        serde_json::from_value(self.control(&path).await).unwrap()
    }

    /// The names of all VRFs, networks and partitions.
    pub async fn objects(&self) -> BTreeSet<String> {
        let (ndfc, ufm) = (self.control("devices/ndfc").await, self.control("devices/ufm").await);
        let names = list(&ndfc["vrfs"]).chain(list(&ndfc["networks"])).map(|it| &it["name"]);
        let pkeys = list(&ufm["partitions"]).map(|it| &it["pkey"]);
        names.chain(pkeys).map(|name| name.as_str().unwrap().to_owned()).collect()
    }

    pub async fn members(&self, pkey: &str) -> Vec<String> {
        let ufm = self.control("devices/ufm").await;
        let partition = list(&ufm["partitions"]).find(|it| it["pkey"] == pkey).unwrap();
        list(&partition["guids"]).map(|it| it["guid"].as_str().unwrap().to_owned()).collect()
    }

    /// Makes a partition as an operator would, behind the service's back.
    pub async fn plant_partition(&self, pkey: &str, guid: &str) {
        let token = simulator::Credentials::default().ufm_token;
        let url = format!("http://{}/ufmRestV3/resources/pkeys", self.simulator.addresses().ufm);
        let request = self.http.post(url).header("authorization", format!("Basic {token}"));
        let request = request.json(&json!({ "pkey": pkey, "guids": [guid] }));
        request.send().await.unwrap().error_for_status().unwrap();
    }

    pub async fn fault(&self, device: &str, kind: &str) {
        let url = format!("http://{}/devices/{device}/faults", self.simulator.addresses().control);
        let request = self.http.post(url).json(&json!({ "kind": kind }));
        request.send().await.unwrap().error_for_status().unwrap();
    }

    async fn control(&self, path: &str) -> Value {
        let url = format!("http://{}/{path}", self.simulator.addresses().control);
        self.http.get(url).send().await.unwrap().json().await.unwrap()
    }
}

async fn launch(config: &Config) -> (Api, DropGuard) {
    let (api, loops) = network_manager::open(config).await.unwrap();
    let shutdown = CancellationToken::new();
    tokio::spawn(loops.run(shutdown.clone()));
    (api, shutdown.drop_guard())
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

pub fn staged(machine: &PlaceMachineRequest, generation: u64, on: &Network) -> PlaceMachineRequest {
    PlaceMachineRequest {
        generation,
        placement: Placement::Staged.into(),
        tenant_id: on.tenant_id.clone(),
        network_id: on.network_id.clone(),
        ..machine.clone()
    }
}

pub fn joined(machine: &PlaceMachineRequest, generation: u64, on: &Network) -> PlaceMachineRequest {
    PlaceMachineRequest { placement: Placement::Joined.into(), ..staged(machine, generation, on) }
}

pub fn parked(machine: &PlaceMachineRequest, generation: u64) -> PlaceMachineRequest {
    PlaceMachineRequest { generation, ..machine.clone() }
}
