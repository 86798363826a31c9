//! Settings come from a TOML file, and `GPUAAS__SECTION__KEY` variables override it.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow};
use domain::Service;
use secrecy::SecretString;
use serde::{Deserialize, de::DeserializeOwned};
use url::Url;

/// Reads a service's settings. An error names the key at fault.
pub fn load<T: DeserializeOwned>(file: Option<&Path>) -> anyhow::Result<T> {
    load_with(file, &[])
}

/// Like [`load`], but `flags` win. Each is a key, such as `mesh.log`, and its value.
pub fn load_with<T: DeserializeOwned>(
    file: Option<&Path>,
    flags: &[(&str, String)],
) -> anyhow::Result<T> {
    let mut sources = config::Config::builder();
    for (key, value) in flags {
        sources = sources.set_override(key, value.as_str())?;
    }
    if let Some(path) = file {
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("cannot read the settings in {}", path.display()))?;
        let text = text.trim_start_matches('\u{feff}');
        check_syntax(text).with_context(|| format!("{} is not valid TOML", path.display()))?;
        sources = sources.add_source(config::File::from_str(text, config::FileFormat::Toml));
    }
    let merged =
        sources.add_source(config::Environment::with_prefix("GPUAAS").separator("__")).build()?;
    serde_path_to_error::deserialize(merged).map_err(|error| {
        let problem = without_value(error.inner().to_string());
        match error.path().to_string() {
            top if top == "." => anyhow!("bad settings: {problem}"),
            key => anyhow!("bad setting `{key}`: {problem}"),
        }
    })
}

/// Deserializers quote the text that they refuse, which may be a key or a URL with a password.
fn without_value(mut problem: String) -> String {
    // What is quoted here is the key.
    if problem.starts_with("missing") {
        return problem;
    }
    if let (Some(open), Some(close)) = (problem.find('"'), problem.rfind('"')) {
        problem.replace_range(open..=close, "(not shown)");
    }
    problem
}

/// The parser's own message quotes the line, which may hold a password.
fn check_syntax(text: &str) -> anyhow::Result<()> {
    let Err(error) = text.parse::<toml::Table>() else { return Ok(()) };
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    Err(anyhow!("line {}: {}", before.matches('\n').count() + 1, error.message()))
}

/// The `[mesh]` section, which every service has.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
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
