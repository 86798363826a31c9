//! The simulator's settings. Every one has a default, and every default is on loopback.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

/// The address plan gives each machine one host of a /16.
const MAX_MACHINES: u32 = 50_000;

/// What to simulate, and where.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Holds the devices' state and keys. A simulator started on it again resumes from there.
    pub dir: PathBuf,
    /// How many `h100-8` machines there are, beside four of `cpu-32`.
    pub machines: u32,
    pub listen: Addresses,
    pub credentials: Credentials,
    /// Without it, the portal is not served.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub portal_tls: Option<PortalTls>,
    pub delays: Delays,
    pub lustre_version: LustreVersion,
    pub ufm_missing_partition: MissingPartition,
    /// Admin tokens list every realm, until they no longer fit in a header. Otherwise they keep
    /// their size, as lightweight ones do.
    pub keycloak_tokens_grow: bool,
    pub kubernetes: Kubernetes,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            dir: "simulator".into(),
            machines: 64,
            listen: Addresses::default(),
            credentials: Credentials::default(),
            portal_tls: None,
            delays: Delays::default(),
            lustre_version: LustreVersion::default(),
            ufm_missing_partition: MissingPartition::default(),
            keycloak_tokens_grow: false,
            kubernetes: Kubernetes::default(),
        }
    }
}

impl Config {
    /// A site of `machines` GPU machines on free ports, as a test wants it.
    pub fn on_free_ports(dir: impl Into<PathBuf>, machines: u32) -> Self {
        Self { dir: dir.into(), machines, listen: Addresses::free_ports(), ..Self::default() }
    }

    pub(crate) fn validate(&self) -> anyhow::Result<()> {
        // The control routes mint tokens and run commands for anyone who can connect.
        for (name, address) in self.listen.named() {
            ensure!(address.ip().is_loopback(), "listen.{name}: {address} is not on loopback");
        }
        ensure!(self.machines <= MAX_MACHINES, "machines: at most {MAX_MACHINES} fit");
        ensure!(
            self.credentials.maas_api_key.split(':').count() == 3,
            "credentials.maas_api_key: expected consumer_key:token_key:token_secret"
        );
        Ok(())
    }
}

/// One address for each listener.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Addresses {
    pub control: SocketAddr,
    pub maas: SocketAddr,
    pub ndfc: SocketAddr,
    pub ufm: SocketAddr,
    pub lustre: SocketAddr,
    pub portal: SocketAddr,
    pub idp: SocketAddr,
    /// Every machine's BMC.
    pub redfish: SocketAddr,
    /// The firewall that starts as the active one. Its CA comes from [`crate::panos_ca`].
    pub panos: SocketAddr,
    /// Its peer.
    pub panos_passive: SocketAddr,
    pub ufm_telemetry: SocketAddr,
}

impl Default for Addresses {
    fn default() -> Self {
        Self::on_loopback([8900, 8901, 8902, 8903, 8904, 8905, 8906, 8907, 8908, 8909, 8910])
    }
}

impl Addresses {
    /// Leaves the choice of ports to the kernel.
    pub fn free_ports() -> Self {
        Self::on_loopback([0; 11])
    }

    fn on_loopback(ports: [u16; 11]) -> Self {
        let at = |index: usize| SocketAddr::from((Ipv4Addr::LOCALHOST, ports[index]));
        Self {
            control: at(0),
            maas: at(1),
            ndfc: at(2),
            ufm: at(3),
            lustre: at(4),
            portal: at(5),
            idp: at(6),
            redfish: at(7),
            panos: at(8),
            panos_passive: at(9),
            ufm_telemetry: at(10),
        }
    }

    fn named(&self) -> [(&'static str, SocketAddr); 11] {
        [
            ("control", self.control),
            ("maas", self.maas),
            ("ndfc", self.ndfc),
            ("ufm", self.ufm),
            ("lustre", self.lustre),
            ("portal", self.portal),
            ("idp", self.idp),
            ("redfish", self.redfish),
            ("panos", self.panos),
            ("panos_passive", self.panos_passive),
            ("ufm_telemetry", self.ufm_telemetry),
        ]
    }
}

/// What the devices demand of their clients. Lustre's key comes from [`crate::SshKeys`].
#[derive(Clone, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Credentials {
    /// `consumer_key:token_key:token_secret`.
    pub maas_api_key: String,
    /// With the password, an account on every BMC.
    pub redfish_username: String,
    pub redfish_password: String,
    pub ndfc_username: String,
    pub ndfc_password: String,
    /// With the password, opens `/ufmRest`.
    pub ufm_username: String,
    pub ufm_password: String,
    /// Opens `/ufmRestV3`.
    pub ufm_token: String,
    /// With the password or the key, an administrator of the firewall.
    pub panos_username: String,
    pub panos_password: String,
    pub panos_api_key: String,
    /// The key of `operator`, a second administrator and the only superuser.
    pub panos_operator_key: String,
    pub lustre_username: String,
    /// With the secret, a client of our Keycloak's master realm that may administer every realm.
    pub keycloak_client_id: String,
    pub keycloak_client_secret: String,
    /// The bearer token that the portal expects.
    pub portal_token: String,
}

impl Default for Credentials {
    fn default() -> Self {
        Self {
            maas_api_key: "sim-consumer:sim-token:sim-maas-secret".into(),
            redfish_username: "reader".into(),
            redfish_password: "sim-redfish-password".into(),
            ndfc_username: "admin".into(),
            ndfc_password: "sim-ndfc-password".into(),
            ufm_username: "admin".into(),
            ufm_password: "sim-ufm-password".into(),
            ufm_token: "sim-ufm-token".into(),
            panos_username: "gpuaas".into(),
            panos_password: "sim-panos-password".into(),
            panos_api_key: "sim-panos-key".into(),
            panos_operator_key: "sim-panos-operator-key".into(),
            lustre_username: "root".into(),
            keycloak_client_id: "gpuaas-admin".into(),
            keycloak_client_secret: "sim-keycloak-secret".into(),
            portal_token: "sim-portal-token".into(),
        }
    }
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

/// The portal's PEM files.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct PortalTls {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// Callers' certificates must chain to this.
    pub ca: PathBuf,
}

/// How long the devices take, written as `"40ms"`.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Delays {
    /// MAAS: Deploying.
    #[serde(with = "humantime_serde")]
    pub deploy: Duration,
    /// MAAS: Disk erasing.
    #[serde(with = "humantime_serde")]
    pub erase: Duration,
    /// MAAS: Releasing.
    #[serde(with = "humantime_serde")]
    pub release: Duration,
    /// NDFC: IN PROGRESS.
    #[serde(with = "humantime_serde")]
    pub fabric: Duration,
    /// PAN-OS: a commit job.
    #[serde(with = "humantime_serde")]
    pub commit: Duration,
    /// kubeadm: an init, a join or an upgrade.
    #[serde(with = "humantime_serde")]
    pub kubeadm: Duration,
    /// What the `slow` fault adds to each call.
    #[serde(with = "humantime_serde")]
    pub slow: Duration,
    /// How long an NDFC token lives.
    #[serde(with = "humantime_serde")]
    pub ndfc_token: Duration,
    /// How long a Keycloak admin token lives.
    #[serde(with = "humantime_serde")]
    pub keycloak_token: Duration,
    /// How long the access token of a person's login lives.
    #[serde(with = "humantime_serde")]
    pub login_token: Duration,
}

impl Default for Delays {
    fn default() -> Self {
        Self {
            deploy: Duration::from_millis(60),
            erase: Duration::from_millis(60),
            release: Duration::from_millis(20),
            fabric: Duration::from_millis(30),
            commit: Duration::from_millis(30),
            kubeadm: Duration::from_millis(30),
            slow: Duration::from_secs(2),
            ndfc_token: Duration::from_secs(1200),
            keycloak_token: Duration::from_secs(60),
            login_token: Duration::from_secs(300),
        }
    }
}

/// The release whose messages, exit codes and output formats Lustre uses.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub enum LustreVersion {
    #[serde(rename = "2.14")]
    V2_14,
    #[default]
    #[serde(rename = "2.15")]
    V2_15,
    #[serde(rename = "2.16")]
    V2_16,
    #[serde(rename = "2.17")]
    V2_17,
}

/// How UFM answers a read of a partition that does not exist. Both are seen in the field.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub enum MissingPartition {
    /// 200 with `{}`.
    #[default]
    EmptyObject,
    NotFound,
}

/// What runs in the clusters that machines form.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kubernetes {
    pub api_server: ApiServer,
    /// Holds the real programs. Without it, they are installed on first use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub programs: Option<PathBuf>,
    /// Holds the clients of a real Slurm, which then stands for that of every cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slurm_programs: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub enum ApiServer {
    /// With etcd, the scheduler and the controller manager, for each cluster.
    #[default]
    Real,
    /// It costs no process, and no client can reach it.
    Model,
}
