//! Canonical MAAS, API 2.0.
//!
//! Each machine is allocated under its lease's id, as MAAS's `agent_name`. That label makes a lost
//! reply recoverable, and is checked before anything destructive.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use domain::{Error, MachineId, NodeId, Result};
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
use serde::Deserialize;

use crate::config::MaasConfig;

/// A power query may block for a minute.
const TIMEOUT: Duration = Duration::from_secs(70);

pub struct Maas {
    http: Http,
    /// The parts of the `Authorization` header that never change.
    credentials: SecretString,
}

/// A machine as MAAS sees it.
#[derive(Debug, Deserialize)]
pub struct Host {
    system_id: String,
    pub status: Status,
    pub status_name: String,
    boot_interface: Option<Interface>,
}

#[derive(Debug, Deserialize)]
struct Interface {
    mac_address: Option<String>,
}

impl Host {
    pub fn boot_mac(&self) -> Option<String> {
        self.boot_interface.as_ref()?.mac_address.as_deref().map(str::to_ascii_lowercase)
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
        Ok(Self { http, credentials: credentials.into() })
    }

    pub async fn host(&self, id: &MachineId) -> Result<Option<Host>> {
        self.find(id, &[]).await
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

    /// Asks the BMC, since the state in a listing may be minutes old.
    pub async fn is_off(&self, id: &MachineId) -> Result<bool> {
        #[derive(Deserialize)]
        struct Power {
            state: String,
        }
        let request = self.machines(Method::GET, &format!("{id}/?op=query_power_state"));
        let power: Power = self.send(request).await?.accepted("read the power state")?.json()?;
        Ok(power.state == "off")
    }

    pub async fn power_off(&self, id: &MachineId, claim: &Claim) -> Result<()> {
        self.operate(id, "power_off", &[("stop_mode", "hard")], claim).await.map(drop)
    }

    /// Releases the machine with a secure erase, or zero-fill on disks without one. True if MAAS
    /// says that erasing has begun.
    pub async fn erase(&self, id: &MachineId, claim: &Claim) -> Result<bool> {
        let form = [("erase", "true"), ("secure_erase", "true"), ("quick_erase", "false")];
        let host = self.operate(id, "release", &form, claim).await?;
        Ok(host.is_some_and(|host| host.status == Status::Erasing))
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
