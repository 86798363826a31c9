//! Keeps mounted what the control plane says that the node is entitled to.
//!
//! This is a convenience, and no wall: the servers decide who may mount what.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::backoff::Backoff;
use crate::{Host, one_line};

/// The agent owns every Lustre and NFS mount below here, and leaves all others alone.
pub const ROOT: &str = "/mnt/gpuaas/";
const LONGEST_ERROR: usize = 300;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Mount {
    pub target: String,
    pub protocol: Protocol,
    pub source: String,
    pub read_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Protocol {
    Lustre,
    Nfs,
}

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Report {
    pub mounted: Vec<Mount>,
    /// Of the latest attempt, by target.
    pub errors: BTreeMap<String, String>,
}

impl Mount {
    /// Ignores the server, whose name the kernel may spell in its own way.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.target, self.protocol, self.read_only)
            == (&other.target, other.protocol, other.read_only)
            && self.source.rsplit(':').next() == other.source.rsplit(':').next()
    }

    pub(crate) fn is_ours(&self) -> bool {
        self.target.starts_with(ROOT) && self.target.split('/').all(|name| name != "..")
    }
}

#[derive(Default)]
pub(crate) struct Keeper {
    wanted: watch::Sender<Vec<Mount>>,
    errors: watch::Sender<BTreeMap<String, String>>,
}

impl Keeper {
    pub(crate) fn set(&self, mounts: Vec<Mount>) {
        self.wanted.send_replace(mounts);
    }

    pub(crate) async fn report(&self, host: &impl Host) -> io::Result<Report> {
        let mounted = ours(host).await?;
        Ok(Report { mounted, errors: self.errors.borrow().clone() })
    }

    /// Touches nothing until it is first told, so that a restart unmounts nothing.
    pub(crate) fn run(&self, host: &impl Host) -> impl Future<Output = Infallible> {
        let mut told = self.wanted.subscribe();
        async move {
            let _ = told.changed().await;
            loop {
                let wanted = told.borrow_and_update().clone();
                let mut backoff = Backoff::new();
                // A mount is never abandoned halfway, but a pause is.
                loop {
                    let errors = Box::pin(converge(host, &wanted)).await;
                    let failed = !errors.is_empty();
                    self.errors.send_replace(errors);
                    tokio::select! {
                        _ = told.changed() => break,
                        () = backoff.pause(), if failed => {}
                    }
                }
            }
        }
    }
}

async fn ours(host: &impl Host) -> io::Result<Vec<Mount>> {
    Ok(host.mounts().await?.into_iter().filter(Mount::is_ours).collect())
}

/// Returns what went wrong, by target. One that fails holds up no other.
async fn converge(host: &impl Host, wanted: &[Mount]) -> BTreeMap<String, String> {
    let failure = |mount: &Mount, error: &io::Error| {
        tracing::debug!(target = mount.target, %error, "cannot change a mount");
        (mount.target.clone(), one_line(&error.to_string(), LONGEST_ERROR))
    };
    let present = match ours(host).await {
        Ok(present) => present,
        Err(error) => return wanted.iter().map(|mount| failure(mount, &error)).collect(),
    };
    let lacks = |all: &[Mount], one: &Mount| !all.iter().any(|other| other.is_like(one));
    let mut errors = BTreeMap::new();
    for mount in present.iter().filter(|mount| lacks(wanted, mount)) {
        errors.extend(host.unmount(&mount.target).await.err().map(|error| failure(mount, &error)));
    }
    for mount in wanted.iter().filter(|mount| mount.is_ours() && lacks(&present, mount)) {
        if !errors.contains_key(&mount.target) {
            errors.extend(host.mount(mount).await.err().map(|error| failure(mount, &error)));
        }
    }
    errors
}
