//! Writes each child's settings to `config/NAME.toml`, as an operator would.

use std::{
    fs, iter,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use devstack::{Prometheus, Store, Stores};
use domain::Service;
use serde_json::{Map, Value, json};
use simulator::{Addresses, Credentials, PortalTls, SshKeys};
use web_console::NAME as CONSOLE;

use super::{
    plan::Plan,
    prometheus::{self, Scraping},
    replica::Replica,
    stack::CA,
};
use crate::serve::SIMULATOR;

const RELEASES: &str = "releases";
/// The user's own settings, in a table per service or per further replica. They win over ours.
const OVERRIDES: &str = "overrides.toml";

pub struct Settings<'a> {
    dir: &'a Path,
    plan: &'a Plan,
    credentials: Credentials,
    overrides: Map<String, Value>,
    /// `None` for a stack without Prometheus.
    pub scraping: Option<Scraping>,
}

impl<'a> Settings<'a> {
    pub fn new(dir: &'a Path, plan: &'a Plan) -> anyhow::Result<Self> {
        fs::create_dir_all(dir.join("config"))?;
        fs::create_dir_all(dir.join(RELEASES))?;
        let path = dir.join(OVERRIDES);
        let mut overrides: Map<_, _> = if path.exists() {
            let text = pki::files::read(&path)?;
            toml::from_str(&text).with_context(|| format!("cannot read {}", path.display()))?
        } else {
            Map::new()
        };
        let scraping = Scraping::read(overrides.remove(Store::Prometheus.name()))
            .with_context(|| format!("{}: bad setting `prometheus`", path.display()))?;
        for name in overrides.keys() {
            let known = [SIMULATOR, CONSOLE].contains(&name.as_str())
                || plan.replicas().iter().any(|it| it.name == *name);
            ensure!(known, "{}: [{name}] is neither a service nor the simulator", path.display());
        }
        Ok(Self { dir, plan, credentials: Credentials::default(), overrides, scraping })
    }

    pub fn prometheus(&self) -> anyhow::Result<Option<Prometheus>> {
        let port = self.plan.address(Store::Prometheus.name()).port();
        self.scraping.map(|_| Prometheus::locate(port)).transpose()
    }

    pub fn simulator(&self) -> anyhow::Result<PathBuf> {
        let at = |name| self.plan.address(name);
        let pki = self.dir.join("pki");
        let config = simulator::Config {
            dir: self.dir.join(SIMULATOR),
            machines: self.plan.machines,
            listen: Addresses {
                control: at("sim"),
                maas: at("maas"),
                ndfc: at("ndfc"),
                ufm: at("ufm"),
                lustre: at("lustre"),
                portal: at("portal"),
                idp: at("idp"),
                redfish: at("redfish"),
                panos: at("panos"),
                panos_passive: at("panos-passive"),
                ufm_telemetry: at("ufm-telemetry"),
            },
            portal_tls: Some(PortalTls {
                cert: pki.join("api.pem"),
                key: pki.join("api.key"),
                ca: pki.join("ca.pem"),
            }),
            ..simulator::Config::default()
        };
        self.write(SIMULATOR, SIMULATOR, serde_json::to_value(config)?)
    }

    pub fn console(&self) -> anyhow::Result<PathBuf> {
        let settings = json!({
            "listen": self.plan.address(CONSOLE),
            "api": { "url": self.plan.token_api_url(), "ca_file": self.dir.join(CA) },
            "login": { "base_url": self.plan.idp_url() },
            "cookies": { "sealing_key": self.plan.sealing_key },
        });
        self.write(CONSOLE, CONSOLE, settings)
    }

    pub async fn service(&self, replica: &Replica, stores: &Stores) -> anyhow::Result<PathBuf> {
        let service = replica.service;
        let key = |service: Service| service.name().replace('-', "_");
        let peers = Service::ALL.iter().filter(|&&peer| peer != Service::Edge);
        let peers: Map<_, _> =
            peers.map(|&peer| (key(peer), self.addresses(peer).into())).collect();
        let mut settings = json!({ "mesh": {
            "listen": self.plan.address(&replica.name),
            "admin_listen": self.plan.address(&replica.admin_port()),
            "pki_dir": self.dir.join("pki"),
            "peers": peers,
        } });

        let database = |url: String| json!({ "database": { "url": url, "sealing_key": self.plan.sealing_key } });
        let store = match service {
            Service::Edge => json!({ "redis": { "url": stores.redis.url() } }),
            Service::BaremetalManager
            | Service::CompassOrchestrator
            | Service::NetworkManager
            | Service::StoragePlugin => database(stores.mongodb.url(&key(service))),
            Service::OrbiterAuth
            | Service::OrbiterMetering
            | Service::AlertRelay
            | Service::SiteManager => database(stores.postgres.url(&key(service)).await?),
        };
        merge(&mut settings, store);
        merge(&mut settings, self.own_sections(replica)?);
        self.write(service.name(), &replica.name, settings)
    }

    /// As its first replica will read them, once they are written.
    pub fn of_site_manager(&self) -> anyhow::Result<site_manager::Config> {
        let service = Service::SiteManager;
        let config = mesh::config::load::<site_manager::Config>(Some(&self.path(service.name())));
        config.and_then(|config| config.validate().map(|()| config)).context(service)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.join("config").join(format!("{name}.toml"))
    }

    fn addresses(&self, peer: Service) -> String {
        let replicas = self.plan.replicas_of(peer);
        replicas.map(|it| self.plan.address(&it.name).to_string()).collect::<Vec<_>>().join(",")
    }

    fn own_sections(&self, replica: &Replica) -> anyhow::Result<Value> {
        let outside = replica.outside_port().map(|port| self.plan.address(&port));
        let at = |name| self.plan.address(name);
        let http = |name| format!("http://{}", at(name));
        let credentials = &self.credentials;
        Ok(match replica.service {
            // An app has one URL, so only the first replica serves them.
            Service::Edge if replica.name == Service::Edge.name() => json!({
                "api": { "listen": outside, "token_only_listen": at("token-api") },
                "ingress": { "listen": at("ingress") },
            }),
            Service::Edge => json!({ "api": { "listen": outside } }),
            Service::OrbiterAuth => json!({
                "identity": { "base_url": http("idp") },
                "tokens": { "base_url": self.plan.api_url() },
                "keycloak": {
                    "url": http("idp") + "/auth",
                    "client_id": credentials.keycloak_client_id,
                    "client_secret": credentials.keycloak_client_secret,
                    "link": {
                        "protocol": "oidc",
                        "client_id": "gpuaas-broker",
                        "client_secret": "sim-link-secret",
                    },
                },
            }),
            Service::BaremetalManager => json!({
                "maas": { "url": http("maas") + "/MAAS", "api_key": credentials.maas_api_key },
                "redfish": {
                    "username": credentials.redfish_username,
                    "password": credentials.redfish_password,
                    "allow_http": true,
                },
                "agents": { "listen": outside, "releases_dir": self.dir.join(RELEASES) },
                "discovery": {
                    "listen": replica.prometheus_port().map(|port| self.plan.address(&port)),
                    "clients": [prometheus::CLIENT],
                    "subnet": "10.250.0.0/16",
                    "dcgm_url": http("sim") + "/exporters/{address}/dcgm",
                    "node_url": http("sim") + "/exporters/{address}/node",
                },
                // Simulated machines boot at once, so nobody should wait minutes to see a failure.
                "deadlines": { "enroll": "60s", "drain": "20s", "burn_in": "100s", "upgrade": "30s" },
            }),
            Service::CompassOrchestrator => json!({
                "agents": { "listen": outside },
                "subnets": { "reserved": ["10.250.0.0/16", "10.251.0.0/16"] },
                "slurm": { "collect_every": "5s" },
                "apps": { "ingress_url": format!("https://{}", at("ingress")), "inspect_every": "5s" },
                "snapshots": { "dir": self.dir.join("snapshots") },
                "deadlines": { "step": "5m", "drain": "2m", "jobs": "2m", "teardown": "20s" },
            }),
            Service::NetworkManager => json!({
                "ndfc": {
                    "url": http("ndfc"),
                    "username": credentials.ndfc_username,
                    "password": credentials.ndfc_password,
                    "fabric": "gpu",
                },
                "ufm": {
                    "url": http("ufm"),
                    "token": credentials.ufm_token,
                    "storage_guids": ["0002c90300ff0001", "0002c90300ff0002"],
                    "telemetry": { "url": http("ufm-telemetry"), "every": "30s" },
                },
                "panos": {
                    "url": format!("https://{}", at("panos")),
                    "standby_urls": [format!("https://{}", at("panos-passive"))],
                    "ca_file": simulator::panos_ca(&self.dir.join(SIMULATOR))?,
                    "username": credentials.panos_username,
                    "api_key": credentials.panos_api_key,
                    "fabric_interface": "ethernet1/1",
                    "portal_interface": "ethernet1/2",
                    "switch_ports": [
                        { "switch": "SIM00000000", "name": "Ethernet1/48" },
                        { "switch": "SIM00000001", "name": "Ethernet1/48" },
                    ],
                    "egress": { "zone": "internet", "router": "default", "address": "203.0.113.2" },
                },
            }),
            Service::StoragePlugin => {
                let keys = SshKeys::ensure(&self.dir.join(SIMULATOR))?;
                let host = json!({ "address": at("lustre"), "host_key": keys.host_key });
                json!({
                    "lustre": {
                        "mgs": host,
                        "username": credentials.lustre_username,
                        "private_key_file": keys.client_key,
                        "source": "10.251.255.1@o2ib:/lustre",
                    },
                    "nfs": { "vip": "10.127.0.10", "gateways": [host] },
                    "storage": { "measure_every": "30s" },
                })
            }
            Service::OrbiterMetering => {
                let mut settings = json!({ "billing": { "interval": "5s" } });
                if let Some(prometheus) = self.prometheus()? {
                    // Prometheus shows a sample as soon as its scrape ends, which is within 10 s.
                    let reading =
                        json!({ "url": prometheus.url(), "delay": "10s", "roll_up_every": "15s" });
                    merge(&mut settings, json!({ "prometheus": reading }));
                }
                settings
            }
            Service::AlertRelay => json!({
                "portal": {
                    "base_url": format!("https://{}", at("portal")),
                    "token": credentials.portal_token,
                    "webhook_secret": self.plan.webhook_secret,
                    "operator_alerts": true,
                },
                "intake": {
                    "listen": replica.prometheus_port().map(|port| self.plan.address(&port)),
                    "clients": [prometheus::CLIENT],
                },
                "destinations": { "networks": ["127.0.0.0/8"], "ca_file": self.dir.join(CA) },
            }),
            Service::SiteManager => json!({ "sites": { "listen": outside } }),
        })
    }

    fn write(&self, program: &str, name: &str, mut settings: Value) -> anyhow::Result<PathBuf> {
        let tables = iter::once(program).chain((name != program).then_some(name));
        for overrides in tables.filter_map(|table| self.overrides.get(table)) {
            merge(&mut settings, overrides.clone());
        }
        // The gateway goes with the file system that it serves.
        if let Some(settings) = settings.as_object_mut().filter(|it| !it.contains_key("lustre")) {
            settings.remove("nfs");
        }
        // A bucket takes the place of the directory.
        if let Some(snapshots) = settings
            .get_mut("snapshots")
            .and_then(Value::as_object_mut)
            .filter(|it| it.contains_key("s3"))
        {
            snapshots.remove("dir");
        }
        let path = self.path(name);
        let header = format!("# Written at each start. Put your own settings in ../{OVERRIDES}.");
        pki::files::write_private(&path, &format!("{header}\n\n{}", toml::to_string(&settings)?))?;
        Ok(path)
    }
}

/// `false` in place of a table removes it, which is how a site goes without a device.
fn merge(base: &mut Value, top: Value) {
    match (base, top) {
        (Value::Object(base), Value::Object(top)) => {
            for (key, value) in top {
                if value == false && base.get(&key).is_some_and(Value::is_object) {
                    base.remove(&key);
                } else {
                    merge(base.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (base, top) => *base = top,
    }
}
