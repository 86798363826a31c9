//! Starts the stores, the simulator and the services, and stops them again.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::Context;
use devstack::{Pids, Process, Prometheus, Store, Stores, Supervisor};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};
use web_console::NAME as CONSOLE;

use super::{
    Options, certificates,
    kept::Kept,
    plan::Plan,
    portal::Portal,
    seed,
    settings::Settings,
    sim::{Sim, plain_http},
};
use crate::serve::SIMULATOR;

pub const CA: &str = "pki/ca.pem";
pub const PORTAL_CERTIFICATE: &str = "pki/portal.pem";
pub const PORTAL_KEY: &str = "pki/portal.key";

/// A stack that is ready for use.
pub struct Stack {
    pub dir: PathBuf,
    pub plan: Plan,
    pub pids: watch::Receiver<Pids>,
    pub sim: Sim,
    pub portal: Portal,
    pub prometheus: Option<Prometheus>,
    _prometheus_certificate: Option<Kept>,
}

/// Runs `work` on a stack, and stops the stack however that ends. `None` after SIGINT or SIGTERM.
pub async fn with_stack<T>(
    options: &Options,
    work: impl AsyncFnOnce(&Stack) -> anyhow::Result<T>,
) -> anyhow::Result<Option<T>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut supervisor = Supervisor::new();
    let outcome = tokio::select! {
        outcome = async { work(&Stack::start(&mut supervisor, options).await?).await } => {
            outcome.map(Some)
        }
        _ = interrupt.recv() => Ok(None),
        _ = terminate.recv() => Ok(None),
    };
    supervisor.stop().await;
    outcome
}

impl Stack {
    async fn start(supervisor: &mut Supervisor, options: &Options) -> anyhow::Result<Self> {
        let dir = options.dir.canonicalize()?;
        let mut plan = Plan::open(&dir, options).await?;
        let settings = Settings::new(&dir, &plan)?;
        launch(supervisor, &dir, &plan, &settings).await?;
        let portal = Portal::start(&dir, &plan, settings.of_site_manager()?).await?;
        let (sim, prometheus) = (Sim::new(plan.sim_url())?, settings.prometheus()?);
        let seeding = async {
            if plan.seeded {
                return Ok(());
            }
            seed::run(&portal, &sim).await.context("cannot enter the sample site")
        };
        let scraping = async {
            let Some(scraping) = settings.scraping else { return Ok(None) };
            scraping.start(supervisor, &dir, &plan, settings.of_site_manager()?).await.map(Some)
        };
        let ((), _prometheus_certificate) = tokio::try_join!(seeding, scraping)?;
        if !plan.seeded {
            plan.seeded = true;
            plan.save(&dir)?;
        }
        Ok(Self {
            dir,
            plan,
            pids: supervisor.pids(),
            sim,
            portal,
            prometheus,
            _prometheus_certificate,
        })
    }

    /// How many children there are when all are up.
    pub fn children(&self) -> usize {
        let is_ours = |store: &&Store| env::var_os(store.url_variable()).is_none();
        let servers = |store: &Store| match store {
            Store::MongoDb => self.plan.mongo_members().count(),
            Store::Postgres | Store::Redis => 1,
            Store::Prometheus => self.prometheus.iter().count(),
        };
        let stores: usize = Store::ALL.iter().filter(is_ours).map(servers).sum();
        stores + self.plan.replicas().len() + [SIMULATOR, CONSOLE].len()
    }
}

async fn launch(
    supervisor: &mut Supervisor,
    dir: &Path,
    plan: &Plan,
    settings: &Settings<'_>,
) -> anyhow::Result<()> {
    let stores = Stores::start(supervisor, dir, plan.store_ports(), plan.store_capacity()).await?;

    let binary = env::current_exe()?;
    let child = |program: &str, name: &str, config: PathBuf| {
        let log = dir.join("logs").join(format!("{name}.log"));
        Process::new(name, &binary, log).args(["serve", program, "--config"]).arg(config)
    };
    let (replicas, mut services) = (plan.replicas(), Vec::new());
    for replica in &replicas {
        let config = settings.service(replica, &stores).await?;
        services.push(child(replica.service.name(), &replica.name, config));
    }
    certificates::provide(&dir.join("pki"), &settings.of_site_manager()?).await?;

    // These two take `GPUAAS__` variables as their own settings, but they are the services'.
    let outsider = |name, config| {
        let keys = env::vars_os().map(|(key, _)| key);
        let for_services = keys.filter(|key| key.as_encoded_bytes().starts_with(b"GPUAAS__"));
        for_services.fold(child(name, name, config), Process::env_remove)
    };
    let simulator = outsider(SIMULATOR, settings.simulator()?);
    services.push(outsider(CONSOLE, settings.console()?));

    let http = plain_http()?;
    let healthy = async |address| -> anyhow::Result<()> {
        http.get(format!("http://{address}/health")).send().await?.error_for_status()?;
        Ok(())
    };
    // Any order works. This one spares the services a first round of retries.
    supervisor.start([simulator]).await?;
    supervisor.ready(SIMULATOR, || healthy(plan.address("sim"))).await?;
    supervisor.start(services).await?;
    for replica in &replicas {
        supervisor.ready(&replica.name, || healthy(plan.address(&replica.admin_port()))).await?;
    }
    supervisor.ready(CONSOLE, || healthy(plan.address(CONSOLE))).await?;
    Ok(())
}
