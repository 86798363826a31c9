//! NVIDIA UFM: InfiniBand partitions and their members.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::anyhow;
use domain::{Error, PortGuid, Result};
use mesh::{outside::Http, retry::Policy};
use parking_lot::Mutex;
use reconcile::Claim;
use reqwest::{
    Method, RequestBuilder, StatusCode,
    header::{AUTHORIZATION, HeaderValue},
};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    config::{Qos, UfmConfig},
    model::PKey,
};

const DEFAULT_PARTITION: PKey = PKey(0x7fff);
/// Removals travel in the URL, which servers limit to a few kilobytes.
const GUIDS_PER_REMOVAL: usize = 128;
const GUIDS_PER_ADDITION: usize = 2048;

pub type Members = BTreeSet<PortGuid>;

pub struct Ufm {
    http: Http,
    authorization: HeaderValue,
    pub storage: Members,
    qos: Option<Qos>,
    /// The list of ports is long and rarely changes.
    known_ports: Mutex<HashSet<PortGuid>>,
}

/// Every field is absent where UFM says "no such partition" with `{}`.
#[derive(Default, Deserialize)]
pub struct Partition {
    partition: Option<String>,
    membership: Option<String>,
    guids: Option<Vec<Port>>,
    qos_conf: Option<Value>,
}

/// Every partition of the fabric.
pub struct Subnet {
    /// Without the default one.
    pub partitions: BTreeMap<PKey, Members>,
    pub default_is_limited: bool,
    /// No host can rewrite its own partitions.
    pub is_secured: bool,
}

#[derive(Deserialize)]
struct Port {
    guid: String,
}

impl Ufm {
    pub fn new(config: &UfmConfig) -> anyhow::Result<Self> {
        // The token goes as it is, although the scheme is called Basic.
        let mut authorization =
            HeaderValue::try_from(format!("Basic {}", config.token.expose_secret()))
                .map_err(|_| anyhow!("bad setting `ufm.token`: expected printable ASCII"))?;
        authorization.set_sensitive(true);
        Ok(Self {
            http: Http::new(
                "UFM",
                &config.url,
                config.ca_file.as_deref(),
                config.timeout,
                Policy::UNAVAILABLE,
            )?
            .with_standbys(&config.standby_urls)?
            .pausing_as_one(),
            authorization,
            storage: config.storage_guids.iter().cloned().collect(),
            qos: config.qos,
            known_ports: Mutex::default(),
        })
    }

    /// `None` if there is no such partition.
    pub async fn members(&self, pkey: PKey) -> Result<Option<Members>> {
        let Partition { partition, guids, .. } = self.partition(pkey, "guids_data").await?;
        let exists = partition.is_some() || guids.is_some();
        exists.then(|| members_of(guids)).transpose()
    }

    pub async fn subnet(&self) -> Result<Subnet> {
        let reply = self.http.send(self.request(Method::GET, "pkeys?guids_data=true")).await?;
        let listed = reply.accepted("list its partitions")?.json()?;
        Subnet::read(listed, self.weak_keys().await?.is_empty())
    }

    pub async fn version(&self) -> Result<String> {
        let request = self.authorized(Method::GET, "/ufmRestV3/app/ufm_version");
        let reply: Value = self.http.send(request).await?.accepted("tell its version")?.json()?;
        Ok(reply["ufm_release_version"].as_str().unwrap_or_default().to_owned())
    }

    /// Asks to remove a port that cannot exist, so only a refusal of the account tells anything.
    pub async fn may_write(&self) -> Result<bool> {
        let request = self.request(Method::DELETE, "pkeys/0x7ffe/guids/0000000000000000");
        Ok(!matches!(self.http.send(request).await?.status.as_u16(), 401 | 403))
    }

    /// Every port is in the default partition. As full members, they would all reach each other.
    pub async fn default_is_limited(&self) -> Result<bool> {
        Ok(self.partition(DEFAULT_PARTITION, "guids_data").await?.is_limited())
    }

    /// The settings of the subnet manager under which a host could rewrite its own partitions.
    pub async fn weak_keys(&self) -> Result<Vec<&'static str>> {
        let reply = self.http.send(self.authorized(Method::GET, "/ufmRestV3/app/smconf")).await?;
        // The answer holds the keys, so no error may quote it.
        let hidden = |error: Error| Error::new(error.code, error.detail);
        let settings = reply.accepted("show its subnet manager").and_then(|it| it.json::<Value>());
        let settings = settings.map_err(hidden)?;
        let key = |name: &str| settings[name].as_str().and_then(read_hex);
        let weak = [
            ("m_key", key("m_key").is_none_or(|key| key == 0)),
            ("sm_key", key("sm_key").is_none_or(|key| key == 1)),
            ("sa_key", key("sa_key").is_none_or(|key| key == 1)),
            ("m_key_per_port", settings["m_key_per_port"] != true),
        ];
        Ok(weak.into_iter().filter_map(|(name, weak)| weak.then_some(name)).collect())
    }

    /// Refuses a fabric on which no partition would isolate.
    pub async fn require_safe(&self) -> Result<()> {
        if !self.default_is_limited().await? {
            return Err(Error::conflict(
                "membership of UFM's default partition is not limited, so no partition would isolate",
            ));
        }
        if !self.weak_keys().await?.is_empty() {
            return Err(Error::conflict("UFM's subnet manager is not secured against the hosts"));
        }
        Ok(())
    }

    /// Those of `guids` that are no host port of this fabric.
    pub async fn unknown_ports(&self, guids: &Members) -> Result<Members> {
        let unknown = || {
            let known = self.known_ports.lock();
            guids.iter().filter(|guid| !known.contains(guid)).cloned().collect::<Members>()
        };
        if !unknown().is_empty() {
            let request = self.request(Method::GET, "ports?sys_type=Computer");
            let ports: Vec<Port> =
                self.http.send(request).await?.accepted("list its ports")?.json()?;
            *self.known_ports.lock() = ports.iter().filter_map(|it| read_guid(&it.guid)).collect();
        }
        Ok(unknown())
    }

    /// Puts `hosts` and the storage servers into a partition, creating it if need be. Returns the
    /// members as read back.
    pub async fn admit(&self, claim: &Claim, pkey: PKey, hosts: &Members) -> Result<Members> {
        let found = self.members(pkey).await?;
        if found.is_none() {
            self.require_safe().await?;
        }
        let before = found.unwrap_or_default();
        // Storage is in many partitions, so none of them can be its first.
        for (guids, index0) in [(&self.storage, false), (hosts, true)] {
            let missing: Vec<_> = guids.difference(&before).collect();
            for guids in missing.chunks(GUIDS_PER_ADDITION) {
                let request = self.request(Method::POST, "pkeys").json(&json!({
                    "pkey": pkey.to_string(),
                    "guids": guids,
                    "membership": "full",
                    "index0": index0,
                    "ip_over_ib": true,
                }));
                let reply = claim.fence(self.http.send(request)).await?;
                // One port that has vanished spoils the request, so look at them again next time.
                reply
                    .accepted("add ports to the partition")
                    .inspect_err(|_| self.known_ports.lock().clear())?;
            }
        }
        let after = self.members(pkey).await?.unwrap_or_default();
        if !self.storage.is_subset(&after) {
            return Err(Error::unavailable(
                "UFM does not show the storage ports in the partition yet",
            ));
        }
        if let Some(qos) = self.qos.filter(|_| !after.is_empty()) {
            self.set_qos(claim, pkey, qos).await?;
        }
        Ok(after)
    }

    /// A partition loses its QoS whenever it vanishes with its last member.
    async fn set_qos(&self, claim: &Claim, pkey: PKey, qos: Qos) -> Result<()> {
        let mut wanted = json!(qos);
        let found = self.partition(pkey, "qos_conf").await?.qos_conf.unwrap_or_default();
        let differs = |key| found[key].as_f64() != wanted[key].as_f64();
        if ["mtu_limit", "service_level", "rate_limit"].into_iter().any(differs) {
            wanted["pkey"] = pkey.to_string().into();
            let request = self.request(Method::PUT, "pkeys/qos_conf").json(&wanted);
            claim.fence(self.http.send(request)).await?.accepted("set the partition's QoS")?;
        }
        Ok(())
    }

    /// Takes `hosts` out of a partition, which vanishes with its last member. Returns the members
    /// as read back.
    pub async fn evict(&self, claim: &Claim, pkey: PKey, hosts: &Members) -> Result<Members> {
        let before = self.members(pkey).await?.unwrap_or_default();
        let present: Vec<_> = hosts.intersection(&before).map(PortGuid::as_str).collect();
        for guids in present.chunks(GUIDS_PER_REMOVAL) {
            let path = format!("pkeys/{pkey}/guids/{}", guids.join(","));
            self.remove(claim, &path, "remove ports from the partition").await?;
        }
        Ok(self.members(pkey).await?.unwrap_or_default())
    }

    /// Succeeds once the partition reads as gone.
    pub async fn delete(&self, claim: &Claim, pkey: PKey) -> Result<()> {
        if self.members(pkey).await?.is_some() {
            self.remove(claim, &format!("pkeys/{pkey}"), "delete the partition").await?;
            if self.members(pkey).await?.is_some() {
                return Err(Error::unavailable("UFM still shows the partition"));
            }
        }
        Ok(())
    }

    async fn remove(&self, claim: &Claim, path: &str, action: &str) -> Result<()> {
        match claim.fence(self.http.send(self.request(Method::DELETE, path))).await? {
            reply if reply.status == StatusCode::NOT_FOUND => Ok(()),
            reply => reply.accepted(action).map(drop),
        }
    }

    async fn partition(&self, pkey: PKey, detail: &str) -> Result<Partition> {
        let request = self.request(Method::GET, &format!("pkeys/{pkey}?{detail}=true"));
        match self.http.send(request).await? {
            reply if reply.status == StatusCode::NOT_FOUND => {
                // A wrong URL answers 404 too, and must not pass for a verified removal.
                self.version().await.map(|_| Partition::default())
            }
            reply => reply.accepted("show a partition")?.json(),
        }
    }

    fn request(&self, method: Method, resource: &str) -> RequestBuilder {
        self.authorized(method, &format!("/ufmRestV3/resources/{resource}"))
    }

    fn authorized(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, path).header(AUTHORIZATION, self.authorization.clone())
    }
}

impl Subnet {
    pub fn read(listed: HashMap<String, Partition>, is_secured: bool) -> Result<Self> {
        let (mut partitions, mut defaults) = (BTreeMap::<_, Members>::new(), Vec::new());
        for (key, partition) in listed {
            let unreadable = || Error::unavailable("UFM listed a partition without a key");
            // The highest bit says how a port is a member, and not of what.
            let pkey = PKey((read_hex(&key).ok_or_else(unreadable)? & 0x7fff) as u32);
            if pkey == DEFAULT_PARTITION {
                defaults.push(partition);
            } else {
                partitions.entry(pkey).or_default().extend(members_of(partition.guids)?);
            }
        }
        let default_is_limited = !defaults.is_empty() && defaults.iter().all(Partition::is_limited);
        Ok(Self { partitions, default_is_limited, is_secured })
    }
}

impl Partition {
    fn is_limited(&self) -> bool {
        self.membership.as_deref() == Some("limited")
    }
}

/// A member that went unread would pass for one that was removed.
fn members_of(ports: Option<Vec<Port>>) -> Result<Members> {
    let read = |Port { guid }| {
        let unreadable = || Error::unavailable("UFM listed a member that is not a GUID");
        read_guid(&guid).ok_or_else(|| unreadable().caused_by(domain::quoted(&guid)))
    };
    ports.into_iter().flatten().map(read).collect()
}

/// GUIDs are numbers, however they are padded.
pub(super) fn read_guid(text: &str) -> Option<PortGuid> {
    format!("{:016x}", read_hex(text)?).parse().ok()
}

fn read_hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}
