//! Starts the stores, the simulator and the services, and stops them again.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::Context;
use client::Client;
use devstack::{Pids, Process, Store, Stores, Supervisor};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};

use super::{
    Options,
    plan::Plan,
    seed,
    settings::Settings,
    sim::{Sim, plain_http},
};
use crate::{LOOPBACK_HOSTS, serve::SIMULATOR};

pub const CA: &str = "pki/ca.pem";
pub const PORTAL_CERTIFICATE: &str = "pki/portal.pem";
pub const PORTAL_KEY: &str = "pki/portal.key";

/// A stack that is ready for use.
pub struct Stack {
    pub dir: PathBuf,
    pub plan: Plan,
    pub pids: watch::Receiver<Pids>,
    pub sim: Sim,
    /// Holds the portal's certificate, and no token yet.
    pub portal: Client,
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
        if !dir.join(CA).exists() {
            pki::init(&dir.join("pki"), &LOOPBACK_HOSTS.map(String::from))?;
        }
        launch(supervisor, &dir, &plan).await?;

        let read = |name: &str| pki::files::read(&dir.join(name));
        let portal = Client::builder(plan.api_url())
            .trust(&read(CA)?)
            .identity(&read(PORTAL_CERTIFICATE)?, &read(PORTAL_KEY)?)
            .build()?;
        let sim = Sim::new(plan.sim_url())?;
        if !plan.seeded {
            seed::run(&portal, &sim).await.context("cannot enter the sample site")?;
            plan.seeded = true;
            plan.save(&dir)?;
        }
        Ok(Self { dir, plan, pids: supervisor.pids(), sim, portal })
    }

    /// How many children there are when all are up.
    pub fn children(&self) -> usize {
        let is_ours = |store: &&Store| env::var_os(store.url_variable()).is_none();
        let servers = |store: &Store| match store {
            Store::MongoDb => self.plan.mongo_members().count(),
            Store::Postgres | Store::Redis => 1,
        };
        let stores: usize = Store::ALL.iter().filter(is_ours).map(servers).sum();
        stores + self.plan.replicas().len() + [SIMULATOR].len()
    }
}

async fn launch(supervisor: &mut Supervisor, dir: &Path, plan: &Plan) -> anyhow::Result<()> {
    let settings = Settings::new(dir, plan)?;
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
    // The simulator takes `GPUAAS__` variables as its own settings, but they are the services'.
    let for_services = env::vars_os().map(|(key, _)| key);
    let for_services = for_services.filter(|key| key.as_encoded_bytes().starts_with(b"GPUAAS__"));
    let simulator =
        for_services.fold(child(SIMULATOR, SIMULATOR, settings.simulator()?), Process::env_remove);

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
    Ok(())
}
