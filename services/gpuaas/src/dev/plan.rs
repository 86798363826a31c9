//! The ports and secrets of one stack, chosen once and kept in its directory.

use std::{collections::BTreeMap, net::SocketAddr, path::Path};

use anyhow::Context;
use devstack::{
    Capacity, Store, StorePorts,
    ports::{self, Port},
    replica_names,
};
use domain::Service;
use mesh::config::loopback;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use store::Sealer;

use super::{Options, replica::Replica};

const FILE: &str = "plan.json";
const DEFAULT_MACHINES: u32 = 64;
const API_PORT: u16 = 8443;
/// Taken if they are free, unless all ports are to be picked.
const USUAL_PORTS: [(&str, u16); 5] =
    [("console", 8080), ("sites", 8100), ("sim", 8900), ("agents", 8030), ("cluster-agents", 8040)];
const OTHER_PORTS: [&str; 15] = [
    "token-api",
    "ingress",
    "postgres",
    "redis",
    "prometheus",
    "maas",
    "ndfc",
    "ufm",
    "lustre",
    "portal",
    "idp",
    "redfish",
    "panos",
    "panos-passive",
    "ufm-telemetry",
];

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub machines: u32,
    #[serde(default = "one")]
    replicas: u8,
    #[serde(default = "one")]
    mongo_members: u8,
    /// Whether the catalogue and these machines have been entered.
    pub seeded: bool,
    pub sealing_key: String,
    pub webhook_secret: String,
    ports: BTreeMap<String, u16>,
    #[serde(skip)]
    reserved: Vec<Port>,
}

impl Plan {
    /// Resumes the directory's plan or makes one, and reserves its ports.
    pub async fn open(dir: &Path, options: &Options) -> anyhow::Result<Self> {
        let path = dir.join(FILE);
        let mut plan = if path.exists() {
            let read = serde_json::from_str(&pki::files::read(&path)?);
            read.with_context(|| format!("{} is damaged", path.display()))?
        } else {
            Self::new()?
        };
        if let Some(machines) = options.machines.filter(|&machines| machines != plan.machines) {
            anyhow::ensure!(
                !path.exists(),
                "--machines: {} already simulates {} machines; use another --dir",
                dir.display(),
                plan.machines
            );
            plan.machines = machines;
        }
        if let Some(members) = options.mongo_members.filter(|&it| it != plan.mongo_members) {
            anyhow::ensure!(
                !path.exists(),
                "--mongo-members: {} already has {}; use another --dir",
                dir.display(),
                plan.mongo_members
            );
            plan.mongo_members = members;
        }
        plan.replicas = options.replicas.unwrap_or(plan.replicas);
        plan.reserve_ports(options.port).await?;
        plan.save(dir)?;
        Ok(plan)
    }

    fn new() -> anyhow::Result<Self> {
        Ok(Self {
            machines: DEFAULT_MACHINES,
            replicas: 1,
            mongo_members: 1,
            seeded: false,
            sealing_key: marked_key()?,
            webhook_secret: format!("whsec_{}", marked_key()?),
            ports: BTreeMap::new(),
            reserved: Vec::new(),
        })
    }

    async fn reserve_ports(&mut self, api_port: Option<u16>) -> anyhow::Result<()> {
        let pick_all = api_port == Some(0);
        match api_port {
            Some(0) => {}
            Some(port) => drop(self.ports.insert("api".into(), port)),
            None => drop(self.ports.entry("api".into()).or_insert(API_PORT)),
        }
        // Agents on deployed machines and issued tokens name these, so they cannot move.
        for (name, &number) in &self.ports {
            self.reserved.push(ports::reserve(number, name).await?);
        }

        let usual = USUAL_PORTS.map(|(name, port)| (name.to_owned(), (!pick_all).then_some(port)));
        let services = self.replicas().into_iter().flat_map(|replica| replica.ports());
        let others =
            OTHER_PORTS.into_iter().map(String::from).chain(self.mongo_members()).chain(services);
        for (name, wish) in usual.into_iter().chain(others.map(|name| (name, None))) {
            if self.ports.contains_key(&name) {
                continue;
            }
            let port = match wish {
                Some(number) => ports::reserve(number, &name).await.or_else(|_| ports::pick())?,
                None => ports::pick()?,
            };
            self.ports.insert(name, port.number());
            self.reserved.push(port);
        }
        Ok(())
    }

    pub fn save(&self, dir: &Path) -> anyhow::Result<()> {
        Ok(pki::files::write_private(&dir.join(FILE), &serde_json::to_string_pretty(self)?)?)
    }

    /// `name` is one of those above, all of which [`Self::open`] has filled in.
    pub fn address(&self, name: &str) -> SocketAddr {
        loopback(self.ports[name])
    }

    pub fn replicas(&self) -> Vec<Replica> {
        Service::ALL.iter().flat_map(|&service| self.replicas_of(service)).collect()
    }

    pub fn replicas_of(&self, service: Service) -> impl Iterator<Item = Replica> + use<> {
        Replica::of(service).take(self.replicas.into())
    }

    pub fn mongo_members(&self) -> impl Iterator<Item = String> + use<> {
        replica_names(Store::MongoDb.name()).take(self.mongo_members.into())
    }

    pub fn store_ports(&self) -> StorePorts {
        StorePorts {
            postgres: self.ports[Store::Postgres.name()],
            mongodb: self.mongo_members().map(|member| self.ports[&member]).collect(),
            redis: self.ports[Store::Redis.name()],
        }
    }

    /// Keeps every machine's records in memory, and a whole site's order in the oplog.
    pub fn store_capacity(&self) -> Capacity {
        let least = Capacity::default();
        Capacity {
            postgres_connections: least.postgres_connections * u32::from(self.replicas),
            postgres_cache_mb: least.postgres_cache_mb + self.machines / 100,
            mongodb_cache_mb: least.mongodb_cache_mb + self.machines / 8,
            mongodb_oplog_mb: least.mongodb_oplog_mb + self.machines / 10,
        }
    }

    /// The API at each replica of the edge.
    pub fn edge_urls(&self) -> Vec<String> {
        let ports = self.replicas_of(Service::Edge).filter_map(|edge| edge.outside_port());
        ports.map(|port| format!("https://{}", self.address(&port))).collect()
    }

    pub fn api_url(&self) -> String {
        format!("https://{}", self.address("api"))
    }

    /// The edge's listener that asks for no certificate.
    pub fn token_api_url(&self) -> String {
        format!("https://{}", self.address("token-api"))
    }

    pub fn console_url(&self) -> String {
        format!("http://{}", self.address("console"))
    }

    pub fn idp_url(&self) -> String {
        format!("http://{}", self.address("idp"))
    }

    pub fn sites_url(&self) -> String {
        format!("https://{}", self.address("sites"))
    }

    pub fn sim_url(&self) -> String {
        format!("http://{}", self.address("sim"))
    }
}

/// A random key whose base64 begins with the mark that production mode refuses.
fn marked_key() -> anyhow::Result<String> {
    let mut key = Sealer::generate_key()?.expose_secret().to_owned();
    key.replace_range(..pki::DEV_MARK.len(), pki::DEV_MARK);
    Ok(key)
}

fn one() -> u8 {
    1
}
