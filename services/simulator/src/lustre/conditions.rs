//! The storage system's hosts, and the states that a test can put it in.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Each mounts the filesystem as a trusted client, and has its own NFS exports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Server {
    /// The one that always listens.
    #[default]
    Primary,
    /// Its failover partner.
    Partner,
    /// A metadata server of its own, which hears of nodemap changes late.
    Mds,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Conditions {
    /// Runs the MGS, and holds the gateway's VIP.
    pub active: Server,
    /// These refuse connections.
    pub down: BTreeSet<Server>,
    /// How long a nodemap change takes to reach the MDS.
    #[serde(with = "humantime_serde")]
    pub propagation: Duration,
    /// An OST is away, so quota reports are guesses.
    pub target_down: bool,
    /// The timer of every exceeded soft limit has run out.
    pub grace_lapsed: bool,
    /// The login is not root.
    pub unprivileged: bool,
    pub nfs_stopped: bool,
    /// What the hosts claim to run, in place of the simulated release.
    pub release: Option<String>,
    /// How many files the metadata server has opened, and how long that took in all.
    pub opens: u64,
    pub open_microseconds: u64,
}

impl Conditions {
    /// A standby has no target mounted, and so no nodemaps to show.
    pub fn serves_metadata(&self, server: Server) -> bool {
        server == self.active || server == Server::Mds
    }
}
