//! `dev.json`, which exists exactly while the stack is ready.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::Context;
use devstack::{Pids, Prometheus};
use serde_json::json;

use super::{
    Stack,
    stack::{CA, PORTAL_CERTIFICATE, PORTAL_KEY},
};

const FILE: &str = "dev.json";

/// Deletes the file when dropped.
pub struct Manifest(PathBuf);

impl Manifest {
    /// Deletes what a killed stack left behind.
    pub fn clear(dir: &Path) -> anyhow::Result<Self> {
        let path = dir.join(FILE);
        match fs::remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(error).with_context(|| format!("cannot delete {}", path.display()))
            }
            _ => Ok(Self(path)),
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn write(&self, stack: &Stack, pids: &Pids) -> anyhow::Result<()> {
        let plan = &stack.plan;
        let manifest = json!({
            "api": plan.api_url(),
            "edges": plan.edge_urls(),
            "sites": plan.sites_url(),
            "sim": plan.sim_url(),
            "token_api": plan.token_api_url(),
            "idp": plan.idp_url(),
            "console": plan.console_url(),
            "prometheus": stack.prometheus.as_ref().map(Prometheus::url),
            "ca": CA,
            "cert": PORTAL_CERTIFICATE,
            "key": PORTAL_KEY,
            "webhook_secret": plan.webhook_secret,
            "pids": pids,
        });
        Ok(pki::files::write_private(&self.0, &format!("{manifest:#}\n"))?)
    }
}

impl Drop for Manifest {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
