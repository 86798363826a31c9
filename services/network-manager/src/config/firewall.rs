use std::{collections::BTreeSet, net::Ipv4Addr, path::PathBuf, time::Duration};

use anyhow::{anyhow, ensure};
use domain::Port;
use secrecy::SecretString;
use serde::Deserialize;
use url::Url;

/// The `[panos]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PanosConfig {
    pub url: Url,
    #[serde(default)]
    pub standby_urls: Vec<Url>,
    /// An administrator that nobody else uses, since we commit and revert all of its changes.
    pub username: String,
    pub api_key: SecretString,
    /// Trusted in place of the system's roots.
    pub ca_file: Option<PathBuf>,
    #[serde(default = "super::default_timeout", with = "humantime_serde")]
    pub timeout: Duration,
    #[serde(default = "default_vsys")]
    pub vsys: String,
    /// The layer-3 trunk to the fabric.
    pub fabric_interface: String,
    /// Where that trunk is cabled.
    pub switch_ports: BTreeSet<Port>,
    /// The layer-3 trunk to the portal's VPCs.
    pub portal_interface: String,
    /// Left out, no tenant can have egress NAT.
    pub egress: Option<Egress>,
}

/// The operator's own way to the internet.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Egress {
    pub zone: String,
    pub router: String,
    /// What the nodes' addresses are translated to.
    pub address: Ipv4Addr,
}

impl PanosConfig {
    /// These names go into XPaths, which have no way to escape a quote.
    pub(super) fn validate(&self) -> anyhow::Result<()> {
        let egress = self.egress.iter();
        let egress =
            egress.flat_map(|it| [("egress.zone", &it.zone), ("egress.router", &it.router)]);
        let names = [
            ("username", &self.username),
            ("vsys", &self.vsys),
            ("fabric_interface", &self.fabric_interface),
            ("portal_interface", &self.portal_interface),
        ];
        for (key, name) in names.into_iter().chain(egress) {
            let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./ ".contains(&byte);
            ensure!(
                (1..=31).contains(&name.len()) && name.bytes().all(plain),
                "bad setting `panos.{key}`: expected 1 to 31 letters, digits, spaces or any of -_./"
            );
        }
        ensure!(
            self.fabric_interface != self.portal_interface,
            "bad setting `panos.portal_interface`: it must differ from `panos.fabric_interface`"
        );
        ensure!(
            !self.switch_ports.is_empty(),
            "bad setting `panos.switch_ports`: expected at least one port"
        );
        for Port { switch, name } in &self.switch_ports {
            Port::parse("`panos.switch_ports`", switch, name)
                .map_err(|error| anyhow!("bad setting {}", error.detail))?;
        }
        Ok(())
    }
}

fn default_vsys() -> String {
    "vsys1".to_owned()
}
