//! Canonical MAAS, API 2.0.
//!
//! Each machine is allocated under its lease's id, as MAAS's `agent_name`. That label makes a lost
//! reply recoverable, and is checked before anything destructive.

use std::{collections::HashMap, net::Ipv4Addr, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use domain::{Error, MacAddress, MachineId, NodeId, Result};
use mesh::{
    outside::{Http, Reply},
    retry::Policy,
};
use reconcile::Claim;
use reqwest::{
    Method, RequestBuilder, StatusCode,
    header::{AUTHORIZATION, HeaderValue},
};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::DeserializeOwned};
use store::Sealed;

use crate::config::MaasConfig;

/// A power query may block for a minute.
const TIMEOUT: Duration = Duration::from_secs(70);
/// The list has no pages.
const LISTING_TIMEOUT: Duration = Duration::from_mins(10);
/// The workload annotation that holds a receipt. MAAS clears it at the release.
const RECEIPT: &str = "gpuaas-receipt";

pub struct Maas {
    http: Http,
    /// The parts of the `Authorization` header that never change.
    credentials: SecretString,
}

/// A machine as MAAS sees it.
#[derive(Debug, Deserialize)]
pub struct Host {
    pub system_id: String,
    pub status: Status,
    pub status_name: String,
    boot_interface: Option<Interface>,
    #[serde(default)]
    interface_set: Vec<Interface>,
    #[serde(default)]
    ip_addresses: Vec<String>,
    #[serde(default)]
    pub hostname: String,
    #[serde(default)]
    pub cpu_count: u32,
    /// In MiB.
    #[serde(default)]
    pub memory: u32,
    #[serde(default)]
    pub tag_names: Vec<String>,
}

#[derive(Debug, Deserialize)]
struct Interface {
    mac_address: Option<String>,
}

impl Host {
    pub fn boot_mac(&self) -> Option<MacAddress> {
        self.boot_interface.as_ref()?.mac()
    }

    pub fn ipv4_addresses(&self) -> Vec<Ipv4Addr> {
        self.ip_addresses.iter().filter_map(|address| address.parse().ok()).collect()
    }

    pub fn macs(&self) -> Vec<MacAddress> {
        self.interface_set.iter().filter_map(Interface::mac).collect()
    }
}

impl Interface {
    fn mac(&self) -> Option<MacAddress> {
        self.mac_address.as_ref()?.parse().ok()
    }
}

impl Status {
    /// MAAS is on its way to Ready, and takes no orders meanwhile.
    pub fn is_letting_go(self) -> bool {
        matches!(self, Self::Releasing | Self::Erasing)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "u8")]
pub enum Status {
    Ready,
    Allocated,
    Deploying,
    Deployed,
    Releasing,
    Erasing,
    /// A failure, or something that an operator started.
    Other,
}

impl From<u8> for Status {
    fn from(code: u8) -> Self {
        match code {
            4 => Self::Ready,
            6 => Self::Deployed,
            9 => Self::Deploying,
            10 => Self::Allocated,
            12 => Self::Releasing,
            14 => Self::Erasing,
            _ => Self::Other,
        }
    }
}

impl Maas {
    pub fn new(config: &MaasConfig) -> anyhow::Result<Self> {
        let parts: Vec<_> = config.api_key.expose_secret().trim().split(':').collect();
        let [consumer, token, secret] = parts[..] else {
            anyhow::bail!(
                "bad setting `maas.api_key`: expected consumer_key:token_key:token_secret"
            );
        };
        let credentials = format!(
            "OAuth oauth_version=\"1.0\", oauth_signature_method=\"PLAINTEXT\", \
             oauth_consumer_key=\"{consumer}\", oauth_token=\"{token}\", \
             oauth_signature=\"%26{secret}\""
        );
        let ca_file = config.ca_file.as_deref();
        let http = Http::new("MAAS", &config.url, ca_file, TIMEOUT, Policy::NODE_PROVISIONING)?;
        Ok(Self {
            http: http.with_standbys(&config.standby_urls)?,
            credentials: credentials.into(),
        })
    }

    pub async fn version(&self) -> Result<String> {
        #[derive(Deserialize)]
        struct About {
            version: String,
        }

        let reply = self.send(self.http.request(Method::GET, "/api/2.0/version/")).await?;
        Ok(reply.accepted("tell its version")?.json::<About>()?.version)
    }

    pub async fn is_administrator(&self) -> Result<bool> {
        #[derive(Deserialize)]
        struct User {
            is_superuser: bool,
        }

        let reply = self.send(self.http.request(Method::GET, "/api/2.0/users/?op=whoami")).await?;
        Ok(reply.accepted("say who we are")?.json::<User>()?.is_superuser)
    }

    pub async fn host(&self, id: &MachineId) -> Result<Option<Host>> {
        self.find(id, &[]).await
    }

    pub async fn hosts(&self) -> Result<Vec<Host>> {
        self.list().await
    }

    pub async fn hosts_with_receipts(&self) -> Result<Vec<(Host, Option<Sealed>)>> {
        #[derive(Deserialize)]
        struct Annotated {
            #[serde(flatten)]
            host: Host,
            #[serde(default)]
            workload_annotations: HashMap<String, Sealed>,
        }

        let split = |mut it: Annotated| (it.host, it.workload_annotations.remove(RECEIPT));
        Ok(self.list().await?.into_iter().map(split).collect())
    }

    pub async fn leave_receipt(
        &self,
        id: &MachineId,
        receipt: Sealed,
        claim: &Claim,
    ) -> Result<()> {
        let form = [(RECEIPT, &*String::from(receipt))];
        self.operate(id, "set_workload_annotations", &form, claim).await.map(drop)
    }

    /// The machine, but only while MAAS names this lease on it.
    pub async fn held(&self, id: &MachineId, lease: &NodeId) -> Result<Option<Host>> {
        self.find(id, &[("agent_name", lease.as_str())]).await
    }

    /// Allocates the machine for this lease, unless it already is. `None` if it is not Ready.
    pub async fn hold(
        &self,
        id: &MachineId,
        lease: &NodeId,
        claim: &Claim,
    ) -> Result<Option<Host>> {
        if let Some(host) = self.held(id, lease).await? {
            return Ok(Some(host));
        }
        // Pinned to one machine, so that MAAS can neither pick a second nor compose a VM.
        let form = [("system_id", id.as_str()), ("agent_name", lease.as_str())];
        let request = self.machines(Method::POST, "?op=allocate").form(&form);
        let reply = claim.fence(self.send(request)).await?;
        if reply.status == StatusCode::CONFLICT {
            // An earlier attempt may have landed just now.
            return self.held(id, lease).await;
        }
        reply.accepted("allocate the machine")?.json().map(Some)
    }

    pub async fn deploy(
        &self,
        id: &MachineId,
        image: &str,
        user_data: &str,
        claim: &Claim,
    ) -> Result<()> {
        let form = [("distro_series", image), ("user_data", &STANDARD.encode(user_data))];
        self.operate(id, "deploy", &form, claim).await.map(drop)
    }

    pub async fn abort(&self, id: &MachineId, claim: &Claim) -> Result<()> {
        self.operate(id, "abort", &[], claim).await.map(drop)
    }

    /// True once the BMC says that it is off.
    pub async fn switch_off(&self, id: &MachineId, claim: &Claim) -> Result<bool> {
        self.switch(id, "off", &[("stop_mode", "hard")], claim).await
    }

    /// Only for a Deployed machine: an Allocated one would start to deploy. MAAS replaces the user
    /// data that it has stored.
    pub async fn switch_on(&self, id: &MachineId, user_data: &str, claim: &Claim) -> Result<bool> {
        self.switch(id, "on", &[("user_data", &STANDARD.encode(user_data))], claim).await
    }

    /// What the installer wrote at the latest deployment, whoever made that.
    pub async fn installation_log(&self, id: &MachineId) -> Result<Option<String>> {
        let path = format!("/api/2.0/nodes/{id}/results/current-installation/");
        let query = [("op", "download"), ("output", "combined"), ("filetype", "txt")];
        let reply = self.send(self.http.request(Method::GET, &path).query(&query)).await?;
        if reply.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        Ok(Some(reply.accepted("read the installation log")?.text().to_owned()))
    }

    /// Leaves the disks as they are, so it is only for a machine that stays with its lease.
    pub async fn release_unerased(&self, id: &MachineId, claim: &Claim) -> Result<()> {
        self.operate(id, "release", &[], claim).await.map(drop)
    }

    /// Releases the machine with a secure erase, or zero-fill on disks without one. True if MAAS
    /// says that erasing has begun.
    pub async fn erase(&self, id: &MachineId, claim: &Claim) -> Result<bool> {
        let form = [("erase", "true"), ("secure_erase", "true"), ("quick_erase", "false")];
        let host = self.operate(id, "release", &form, claim).await?;
        Ok(host.is_some_and(|host| host.status == Status::Erasing))
    }

    async fn switch(
        &self,
        id: &MachineId,
        to: &str,
        form: &[(&str, &str)],
        claim: &Claim,
    ) -> Result<bool> {
        if self.power(id).await? == to {
            return Ok(true);
        }
        self.operate(id, &format!("power_{to}"), form, claim).await?;
        Ok(self.power(id).await? == to)
    }

    /// Asks the BMC, since the state in a listing may be minutes old.
    async fn power(&self, id: &MachineId) -> Result<String> {
        #[derive(Deserialize)]
        struct Power {
            state: String,
        }
        let request = self.machines(Method::GET, &format!("{id}/?op=query_power_state"));
        let power: Power = self.send(request).await?.accepted("read the power state")?.json()?;
        Ok(power.state)
    }

    async fn list<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        let request = self.machines(Method::GET, "").timeout(LISTING_TIMEOUT);
        self.send(request).await?.accepted("list the machines")?.json()
    }

    async fn find(&self, id: &MachineId, filters: &[(&str, &str)]) -> Result<Option<Host>> {
        let request = self.machines(Method::GET, "").query(&[("id", id.as_str())]).query(filters);
        let hosts: Vec<Host> = self.send(request).await?.accepted("list the machine")?.json()?;
        Ok(hosts.into_iter().find(|host| host.system_id == id.as_str()))
    }

    async fn operate(
        &self,
        id: &MachineId,
        op: &str,
        form: &[(&str, &str)],
        claim: &Claim,
    ) -> Result<Option<Host>> {
        let request = self.machines(Method::POST, &format!("{id}/?op={op}")).form(form);
        let reply = claim.fence(self.send(request)).await?;
        if reply.status == StatusCode::CONFLICT {
            // The machine moved on since we looked, so the step should look again.
            return Err(Error::unavailable(format!("MAAS cannot {op} the machine just now")));
        }
        reply.accepted(&format!("{op} the machine"))?.json()
    }

    fn machines(&self, method: Method, rest: &str) -> RequestBuilder {
        self.http.request(method, &format!("/api/2.0/machines/{rest}"))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Reply> {
        self.http.send(request.header(AUTHORIZATION, self.authorization()?)).await
    }

    /// MAAS refuses a nonce that it has seen, so each attempt is signed afresh.
    fn authorization(&self) -> Result<HeaderValue> {
        let (nonce, now) = (uuid::Uuid::new_v4().simple(), domain::time::now().timestamp());
        let fixed = self.credentials.expose_secret();
        let text = format!("{fixed}, oauth_nonce=\"{nonce}\", oauth_timestamp=\"{now}\"");
        let mut value = HeaderValue::try_from(text).map_err(Error::internal)?;
        value.set_sensitive(true);
        Ok(value)
    }
}
