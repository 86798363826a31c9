//! Settings come from a TOML file, and `GPUAAS__SECTION__KEY` variables override it.

mod settings;

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
};

use domain::Service;
use secrecy::SecretString;
use serde::{Deserialize, de::DeserializeOwned};
use url::Url;

pub use self::settings::Settings;

/// Reads a service's settings. An error names the key at fault.
pub fn load<T: DeserializeOwned>(file: Option<&Path>) -> anyhow::Result<T> {
    Settings::read(file, &[])?.parse()
}

/// The `[mesh]` section, which every service has.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Refuses dev keys and the simulator. The default depends on how the binary was built.
    pub production: Option<bool>,
    /// Where gRPC is served. Defaults to the service's own port on loopback.
    pub listen: Option<SocketAddr>,
    /// Where `/metrics` and `/health` are served in plain HTTP. Defaults to that port plus 100.
    pub admin_listen: Option<SocketAddr>,
    /// Holds `ca.pem`, and the service's `NAME.pem` and `NAME.key`.
    pub pki_dir: PathBuf,
    /// Off where something else, such as cert-manager, replaces the certificate's files.
    pub renew: bool,
    pub peers: Peers,
    /// A `tracing` filter, such as `info` or `info,reconcile=debug`.
    pub log: String,
    /// An OTLP collector that takes traces over gRPC.
    pub otlp_endpoint: Option<Url>,
    /// Where errors and panics are reported.
    pub sentry_dsn: Option<SecretString>,
    /// A collector that gets the log too, as `udp://`, `tcp://` or `tls://host:port`.
    pub syslog: Option<Url>,
    /// The authorities that vouch for a `tls://` collector. Defaults to the internal CA.
    pub syslog_ca_file: Option<PathBuf>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            production: None,
            listen: None,
            admin_listen: None,
            pki_dir: "pki".into(),
            renew: true,
            peers: Peers::default(),
            log: "info".to_owned(),
            otlp_endpoint: None,
            sentry_dsn: None,
            syslog: None,
            syslog_ca_file: None,
        }
    }
}

/// Where the other services are, each as one or more `host:port` separated by commas.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Peers {
    orbiter_auth: Option<String>,
    baremetal_manager: Option<String>,
    compass_orchestrator: Option<String>,
    network_manager: Option<String>,
    storage_plugin: Option<String>,
    orbiter_metering: Option<String>,
    alert_relay: Option<String>,
    site_manager: Option<String>,
}

impl Peers {
    pub fn address(&self, service: Service) -> String {
        let configured = match service {
            Service::Edge => &None,
            Service::OrbiterAuth => &self.orbiter_auth,
            Service::BaremetalManager => &self.baremetal_manager,
            Service::CompassOrchestrator => &self.compass_orchestrator,
            Service::NetworkManager => &self.network_manager,
            Service::StoragePlugin => &self.storage_plugin,
            Service::OrbiterMetering => &self.orbiter_metering,
            Service::AlertRelay => &self.alert_relay,
            Service::SiteManager => &self.site_manager,
        };
        configured.clone().unwrap_or_else(|| loopback(default_port(service)).to_string())
    }
}

pub(crate) fn default_port(service: Service) -> u16 {
    match service {
        Service::Edge => 7000,
        Service::OrbiterAuth => 7001,
        Service::BaremetalManager => 7002,
        Service::NetworkManager => 7003,
        Service::StoragePlugin => 7004,
        Service::OrbiterMetering => 7005,
        Service::AlertRelay => 7006,
        Service::SiteManager => 7007,
        Service::CompassOrchestrator => 7008,
    }
}

pub fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}
