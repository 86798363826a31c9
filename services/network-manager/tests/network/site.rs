//! One simulated site with the service running on it.

use std::{
    collections::BTreeSet,
    path::Path,
    sync::{Arc, Mutex},
};

use devstack::testing::{self, eventually};
use domain::{NetworkId, Result, Service};
use network_manager::{Api, Config};
use proto::{
    common::v1::{Inspection, SetupState, SwitchPort},
    events::v1::Event,
    network::v1::{
        network_inspection_service_server::NetworkInspectionService,
        network_service_server::NetworkService, *,
    },
};
use serde_json::{Value, json};
use simulator::{Addresses, Simulator};
use tempfile::TempDir;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::Request;

use crate::relay::Relay;

pub const STORAGE: [&str; 2] = ["0002c90300ff0001", "0002c90300ff0002"];
pub const NAT_ADDRESS: &str = "203.0.113.9";
const SEALING_KEY: &str = "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";

pub struct Site {
    pub api: Api,
    pub ndfc: Relay,
    pub ufm: Relay,
    pub config: Config,
    pub at: Addresses,
    pub http: reqwest::Client,
    loops: DropGuard,
    _simulator: Simulator,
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

fn add_firewall_and_telemetry(config: &mut Config, at: Addresses, ca_file: &Path) {
    let login = simulator::Credentials::default();
    let port = |switch| json!({ "switch": switch, "name": "Ethernet1/48" });
    let panos = json!({
        "url": format!("https://{}", at.panos),
        "standby_urls": [format!("https://{}", at.panos_passive)],
        "ca_file": ca_file,
        "username": login.panos_username,
        "api_key": login.panos_api_key,
        "fabric_interface": "ethernet1/1",
        "portal_interface": "ethernet1/2",
        "switch_ports": [port("SIM00000000"), port("SIM00000001")],
        "egress": { "zone": "internet", "router": "default", "address": NAT_ADDRESS },
    });
    config.panos = serde_json::from_value(panos).unwrap();
    let telemetry = json!({ "url": format!("http://{}", at.ufm_telemetry) });
    config.ufm.as_mut().unwrap().telemetry = serde_json::from_value(telemetry).unwrap();
}

/// The events that one consumer has been sent.
pub struct Inbox(Arc<Mutex<Vec<Event>>>);

impl Inbox {
    pub fn events(&self) -> Vec<Event> {
        self.0.lock().unwrap().clone()
    }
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
        let (at, ca_file) = (simulator.addresses(), simulator::panos_ca(dir.path()).unwrap());
        let roots = mesh::outside::read_roots(&ca_file).unwrap();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only(roots).build().unwrap();
        let ndfc = Relay::to(at.ndfc, http.clone()).await;
        let ufm = Relay::to(at.ufm, http.clone()).await;
        let mut config = settings(&testing::mongodb().await, &ndfc.url, &ufm.url);
        add_firewall_and_telemetry(&mut config, at, &ca_file);
        adjust(&mut config);
        let (api, loops) = launch(&config).await;
        Self { api, ndfc, ufm, config, at, http, loops, _simulator: simulator, _dir: dir }
    }

    /// Abandons whatever the loops are doing, and starts afresh on the same records.
    pub async fn restart(&mut self) {
        (self.api, self.loops) = launch(&self.config).await;
    }

    pub fn stop(&mut self) {
        self.loops = CancellationToken::new().drop_guard();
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
        let request = ResolveNetworkRequest {
            tenant_id: tenant.into(),
            network_id: id.into(),
            ..Default::default()
        };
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

    pub async fn inspect(&self, tenant: &str) -> Inspection {
        let request = InspectNetworksRequest { tenant_id: tenant.into() };
        self.api.inspect_networks(Request::new(request)).await.unwrap().into_inner()
    }

    pub async fn inbox_of(&self, consumer: Service) -> Inbox {
        let db = store::Mongo::connect(&self.config.database).await.unwrap();
        let events = Arc::<Mutex<Vec<Event>>>::default();
        let inbox = Inbox(events.clone());
        tokio::spawn(store::outbox::relay(db, consumer, move |batch| {
            events.lock().unwrap().extend(batch);
            async { Ok(()) }
        }));
        inbox
    }

    pub async fn fault(&self, device: &str, kind: &str) {
        self.steer(&format!("devices/{device}/faults"), json!({ "kind": kind })).await;
    }

    /// Posts to one of the simulator's control routes.
    pub async fn steer(&self, path: &str, body: Value) {
        let request = self.http.post(format!("http://{}/{path}", self.at.control)).json(&body);
        request.send().await.unwrap().error_for_status().unwrap();
    }

    pub async fn control(&self, path: &str) -> Value {
        let url = format!("http://{}/{path}", self.at.control);
        self.http.get(url).send().await.unwrap().json().await.unwrap()
    }

    /// A VRF or network, as the switches have it. `kind` is `vrfs` or `networks`.
    pub async fn on_fabric(&self, kind: &str, name: &str) -> Value {
        let ndfc = self.control("devices/ndfc").await;
        list(&ndfc[kind]).find(|it| it["name"] == name).unwrap().clone()
    }

    pub async fn firewall(&self) -> Value {
        self.control("devices/panos").await
    }

    /// The firewall's running security rules, in their order.
    pub async fn rule_names(&self) -> Vec<String> {
        let firewall = self.firewall().await;
        let rules = list(&firewall["running"]["security_rules"]);
        rules.map(|it| it["name"].as_str().unwrap().to_owned()).collect()
    }

    /// What the firewall does with a machine's TCP packet.
    pub async fn trace(&self, machine: &PlaceMachineRequest, to: &str, port: u16) -> Value {
        let id = &machine.machine_id;
        self.control(&format!("panos/trace?machine={id}&to={to}&port={port}")).await
    }

    /// Whether a TCP packet from the VPC's side gets through to the network's workers.
    pub async fn lets_in(&self, network: &Network, from: &str, port: u16) -> bool {
        let vlan = network.firewall.as_ref().unwrap().handoff.as_ref().unwrap().vlan;
        let to = worker_in(network);
        let path = format!("panos/trace?vlan={vlan}&from={from}&to={to}&port={port}");
        self.control(&path).await["allowed"] == true
    }
}

pub fn worker_in(network: &Network) -> String {
    network.worker_cidr.parse::<ipnet::Ipv4Net>().unwrap().hosts().nth(20).unwrap().to_string()
}

async fn launch(config: &Config) -> (Api, DropGuard) {
    let (api, loops) = network_manager::open(config).await.unwrap();
    let shutdown = CancellationToken::new();
    tokio::spawn(loops.run(shutdown.clone()));
    (api, shutdown.drop_guard())
}

pub fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

pub fn staged(machine: &PlaceMachineRequest, generation: u64, on: &Network) -> PlaceMachineRequest {
    PlaceMachineRequest {
        generation,
        placement: Placement::Staged.into(),
        tenant_id: on.tenant_id.clone(),
        network_id: on.network_id.clone(),
        project_id: "main".into(),
        ..machine.clone()
    }
}

pub fn joined(machine: &PlaceMachineRequest, generation: u64, on: &Network) -> PlaceMachineRequest {
    PlaceMachineRequest { placement: Placement::Joined.into(), ..staged(machine, generation, on) }
}

pub fn parked(machine: &PlaceMachineRequest, generation: u64) -> PlaceMachineRequest {
    PlaceMachineRequest { generation, ..machine.clone() }
}
