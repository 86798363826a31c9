//! NVIDIA UFM: InfiniBand partitions and their members.

use std::collections::{BTreeSet, HashSet};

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
use serde_json::json;

use crate::{config::UfmConfig, model::PKey};

const DEFAULT_PARTITION: PKey = PKey(0x7fff);
/// Removals travel in the URL, which servers limit to a few kilobytes.
const GUIDS_PER_REMOVAL: usize = 128;
const GUIDS_PER_ADDITION: usize = 2048;

pub type Members = BTreeSet<PortGuid>;

pub struct Ufm {
    http: Http,
    authorization: HeaderValue,
    storage: Members,
    /// The list of ports is long and rarely changes.
    known_ports: Mutex<HashSet<PortGuid>>,
}

/// Every field is absent where UFM says "no such partition" with `{}`.
#[derive(Default, Deserialize)]
struct Partition {
    partition: Option<String>,
    membership: Option<String>,
    guids: Option<Vec<Port>>,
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
            .pausing_as_one(),
            authorization,
            storage: config.storage_guids.iter().cloned().collect(),
            known_ports: Mutex::default(),
        })
    }

    /// `None` if there is no such partition.
    pub async fn members(&self, pkey: PKey) -> Result<Option<Members>> {
        let Partition { partition, guids, .. } = self.partition(pkey).await?;
        let exists = partition.is_some() || guids.is_some();
        Ok(exists.then(|| guids_of(guids.unwrap_or_default()).collect()))
    }

    /// Every port is in the default partition. As full members, they would all reach each other.
    pub async fn require_limited_default(&self) -> Result<()> {
        match self.partition(DEFAULT_PARTITION).await?.membership.as_deref() {
            Some("limited") => Ok(()),
            _ => Err(Error::conflict(
                "membership of UFM's default partition is not limited, so no partition would isolate",
            )),
        }
    }

    /// Those of `guids` that are no host port of this fabric.
    pub async fn unknown_ports(&self, guids: &Members) -> Result<Members> {
        let unknown = || {
            let known = self.known_ports.lock();
            guids.iter().filter(|guid| !known.contains(guid)).cloned().collect::<Members>()
        };
        if !unknown().is_empty() {
            let request = self.request(Method::GET, "ports?sys_type=Computer");
            let ports = self.http.send(request).await?.accepted("list its ports")?.json()?;
            *self.known_ports.lock() = guids_of(ports).collect();
        }
        Ok(unknown())
    }

    /// Puts `hosts` and the storage servers into a partition, creating it if need be. Returns the
    /// members as read back.
    pub async fn admit(&self, claim: &Claim, pkey: PKey, hosts: &Members) -> Result<Members> {
        let found = self.members(pkey).await?;
        if found.is_none() {
            self.require_limited_default().await?;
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
        Ok(after)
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

    async fn partition(&self, pkey: PKey) -> Result<Partition> {
        let request = self.request(Method::GET, &format!("pkeys/{pkey}?guids_data=true"));
        match self.http.send(request).await? {
            reply if reply.status == StatusCode::NOT_FOUND => {
                // A wrong URL answers 404 too, and must not pass for a verified removal.
                let probe = self.authorized(Method::GET, "/ufmRestV3/app/ufm_version");
                self.http.send(probe).await?.accepted("tell its version")?;
                Ok(Partition::default())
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

/// GUIDs are numbers, however they are padded.
fn guids_of(ports: Vec<Port>) -> impl Iterator<Item = PortGuid> {
    ports.into_iter().filter_map(|Port { guid }| {
        let number = u64::from_str_radix(guid.trim_start_matches("0x"), 16).ok()?;
        format!("{number:016x}").parse().ok()
    })
}
