//! A running `gpuaas dev`, as its directory describes it.

mod agent;
mod alerts;
mod browser;
mod sim;
mod stack;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use reqwest::{Certificate, ClientBuilder, Identity};
use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::{
    agent::RealHost,
    alerts::Intake,
    browser::{Browser, Shown},
    sim::Sim,
    stack::{Binary, Spec, Stack},
};
use crate::{api::Api, wait};

/// Entering 10,000 machines takes minutes.
const START_UP: Duration = Duration::from_secs(1800);
const GRACE: Duration = Duration::from_secs(15);
const RESTART: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Site {
    pub dir: PathBuf,
    /// As it was when the site became ready. [`Self::pids`] follows restarts.
    pub manifest: Manifest,
    pub sim: Sim,
}

/// `dev.json`.
#[derive(Clone, Deserialize)]
pub struct Manifest {
    pub api: String,
    /// Every replica of the edge, `api` first.
    #[serde(default)]
    pub edges: Vec<String>,
    pub sites: String,
    pub console: String,
    pub sim: String,
    pub ca: PathBuf,
    pub cert: PathBuf,
    pub key: PathBuf,
    pub webhook_secret: String,
    pub pids: BTreeMap<String, i32>,
}

impl Manifest {
    fn read(dir: &Path) -> Result<Self> {
        let text = fs::read_to_string(dir.join("dev.json")).context("the site is not running")?;
        serde_json::from_str(&text).context("cannot parse dev.json")
    }
}

impl Site {
    /// Waits for the stack that is starting in `dir`, with its own output in `dir/dev.log`.
    pub async fn await_ready(dir: &Path) -> Result<Self> {
        wait::until("dev.json", START_UP, || async {
            let log = fs::read_to_string(dir.join("dev.log")).unwrap_or_default();
            if log.contains("error: ") {
                bail!("gpuaas dev failed:\n{log}");
            }
            Ok(dir.join("dev.json").exists().then_some(()))
        })
        .await?;
        let manifest = Manifest::read(dir)?;
        Ok(Self { dir: dir.to_owned(), sim: Sim::new(&manifest.sim)?, manifest })
    }

    /// The settings that a child was started with.
    pub fn settings(&self, child: &str) -> Result<Value> {
        Ok(toml::from_str(&self.read(format!("config/{child}.toml"))?)?)
    }

    pub fn log(&self, child: &str) -> Result<String> {
        self.read(format!("logs/{child}.log"))
    }

    /// A file in the site's directory.
    pub fn read(&self, file: impl AsRef<Path>) -> Result<String> {
        let path = self.dir.join(file);
        let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Trusts the site's CA, and shows no certificate.
    pub fn https(&self) -> Result<ClientBuilder> {
        let roots = Certificate::from_pem_bundle(self.read(&self.manifest.ca)?.as_bytes())?;
        Ok(reqwest::Client::builder().no_proxy().tls_certs_only(roots))
    }

    /// Also shows the portal's certificate.
    pub fn portal_https(&self) -> Result<ClientBuilder> {
        let pem = self.read(&self.manifest.cert)? + &self.read(&self.manifest.key)?;
        Ok(self.https()?.identity(Identity::from_pem(pem.as_bytes())?))
    }

    /// A new connection of the portal's, without a token.
    pub fn portal(&self) -> Result<Api> {
        Ok(Api::new(self.portal_https()?.build()?, &self.manifest.api))
    }

    pub async fn operator(&self) -> Result<Api> {
        Ok(self.portal()?.bearing(&self.sim.operator_token().await?))
    }

    /// The Tenant Administrator of `tenant`, whose realm has the same name.
    pub async fn admin(&self, tenant: &str) -> Result<Api> {
        let claims = json!({"domain_id": tenant, "roles": ["Tenant Administrator"]});
        Ok(self.portal()?.bearing(&self.sim.token(tenant, claims).await?))
    }

    /// Each child's present process, by name.
    pub fn pids(&self) -> Result<BTreeMap<String, i32>> {
        Ok(Manifest::read(&self.dir)?.pids)
    }

    /// Waits for the child to run: `dev.json` may still name one that has just died.
    pub async fn pid(&self, child: &str) -> Result<Pid> {
        let log = self.dir.join(format!("logs/{child}.log")).canonicalize()?;
        wait::until(&format!("{child} to run"), RESTART, || async {
            let pid = self.pids()?.get(child).copied().and_then(Pid::from_raw);
            // A stranger may have been given a dead child's number, but not its log.
            let output = |pid: &Pid| fs::read_link(format!("/proc/{}/fd/1", pid.as_raw_pid()));
            Ok(pid.filter(|pid| output(pid).is_ok_and(|output| output == log)))
        })
        .await
    }

    /// Signals a child, and waits until `dev.json` names its successor. Like an init system, it kills
    /// one that will not stop: MongoDB can hang when told to while it is still starting.
    pub async fn restart(&self, child: &str, signal: Signal) -> Result<()> {
        let old = self.signal(child, signal).await?;
        let replaced = || async { Ok((self.pid(child).await? != old).then_some(())) };
        let what = format!("{child} to restart");
        if wait::until(&what, GRACE, replaced).await.is_err() && self.pid(child).await? == old {
            kill_process(old, Signal::KILL).with_context(|| format!("cannot kill {child}"))?;
        }
        wait::until(&what, RESTART, replaced).await
    }

    pub async fn pause(&self, child: &str) -> Result<Paused> {
        self.signal(child, Signal::STOP).await.map(Paused)
    }

    async fn signal(&self, child: &str, signal: Signal) -> Result<Pid> {
        let pid = self.pid(child).await?;
        kill_process(pid, signal).with_context(|| format!("cannot signal {child}"))?;
        Ok(pid)
    }
}

/// A stopped child, which goes on when this is dropped.
#[must_use]
pub struct Paused(Pid);

impl Drop for Paused {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::CONT);
    }
}
