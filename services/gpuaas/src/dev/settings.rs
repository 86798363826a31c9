//! Writes each child's settings to `config/NAME.toml`, as an operator would.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use devstack::Stores;
use domain::Service;
use serde_json::{Map, Value, json};
use simulator::{Addresses, Credentials, PortalTls, SshKeys};

use super::plan::Plan;
use crate::serve::SIMULATOR;

/// The user's own settings, in a table per child. They win over ours.
const OVERRIDES: &str = "overrides.toml";

pub struct Settings<'a> {
    dir: &'a Path,
    plan: &'a Plan,
    credentials: Credentials,
    overrides: Map<String, Value>,
}

impl<'a> Settings<'a> {
    pub fn new(dir: &'a Path, plan: &'a Plan) -> anyhow::Result<Self> {
        fs::create_dir_all(dir.join("config"))?;
        let path = dir.join(OVERRIDES);
        let overrides: Map<_, _> = if path.exists() {
            let text = pki::files::read(&path)?;
            toml::from_str(&text).with_context(|| format!("cannot read {}", path.display()))?
        } else {
            Map::new()
        };
        for name in overrides.keys() {
            let known = name == SIMULATOR || name.parse::<Service>().is_ok();
            ensure!(known, "{}: [{name}] is neither a service nor the simulator", path.display());
        }
        Ok(Self { dir, plan, credentials: Credentials::default(), overrides })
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
            },
            portal_tls: Some(PortalTls {
                cert: pki.join("api.pem"),
                key: pki.join("api.key"),
                ca: pki.join("ca.pem"),
            }),
            ..simulator::Config::default()
        };
        self.write(SIMULATOR, serde_json::to_value(config)?)
    }

    pub async fn service(&self, service: Service, stores: &Stores) -> anyhow::Result<PathBuf> {
        let key = |service: Service| service.name().replace('-', "_");
        let peers = Service::ALL.iter().filter(|&&peer| peer != Service::Edge);
        let peers: Map<_, _> =
            peers.map(|&peer| (key(peer), json!(self.plan.address(peer.name())))).collect();
        let mut settings = json!({ "mesh": {
            "listen": self.plan.address(service.name()),
            "admin_listen": self.plan.admin_address(service),
            "pki_dir": self.dir.join("pki"),
            "peers": peers,
        } });

        let database = |url: String| json!({ "database": { "url": url, "sealing_key": self.plan.sealing_key } });
        let store = match service {
            Service::Edge => json!({ "redis": { "url": stores.redis.url() } }),
            Service::BaremetalManager | Service::NetworkManager | Service::StoragePlugin => {
                database(stores.mongodb.url(&key(service)))
            }
            Service::OrbiterAuth
            | Service::OrbiterMetering
            | Service::AlertRelay
            | Service::SiteManager => database(stores.postgres.url(&key(service)).await?),
        };
        merge(&mut settings, store);
        merge(&mut settings, self.own_sections(service)?);
        self.write(service.name(), settings)
    }

    fn own_sections(&self, service: Service) -> anyhow::Result<Value> {
        let at = |name| self.plan.address(name);
        let http = |name| format!("http://{}", at(name));
        let credentials = &self.credentials;
        Ok(match service {
            Service::Edge => json!({ "api": { "listen": at("api") } }),
            Service::OrbiterAuth => json!({ "identity": { "base_url": http("idp") } }),
            Service::BaremetalManager => json!({
                "maas": { "url": http("maas") + "/MAAS", "api_key": credentials.maas_api_key },
                "agents": { "listen": at("agents") },
                // Simulated machines boot at once, so nobody should wait minutes to see a failure.
                "deadlines": { "enroll": "60s", "drain": "20s" },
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
                },
            }),
            Service::StoragePlugin => {
                let keys = SshKeys::ensure(&self.dir.join(SIMULATOR))?;
                json!({ "lustre": {
                    "mgs": { "address": at("lustre"), "host_key": keys.host_key },
                    "username": credentials.lustre_username,
                    "private_key_file": keys.client_key,
                } })
            }
            Service::OrbiterMetering => json!({}),
            Service::AlertRelay => json!({ "portal": {
                "base_url": format!("https://{}", at("portal")),
                "token": credentials.portal_token,
                "webhook_secret": self.plan.webhook_secret,
            } }),
            Service::SiteManager => json!({ "sites": { "listen": at("sites") } }),
        })
    }

    fn write(&self, name: &str, mut settings: Value) -> anyhow::Result<PathBuf> {
        if let Some(overrides) = self.overrides.get(name) {
            merge(&mut settings, overrides.clone());
        }
        let path = self.dir.join("config").join(format!("{name}.toml"));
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
