//! `gpuaas serve`.

mod site_manager_flags;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::builder::PossibleValuesParser;
use domain::Service;
use mesh::config::load_with;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::site_manager_flags::SiteManagerFlags;

/// Served like a service, though it is no member of the mesh.
pub const SIMULATOR: &str = "simulator";

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_parser = names())]
    service: String,
    /// A TOML file. Variables such as GPUAAS__DATABASE__URL override it.
    #[arg(long, short, env = "GPUAAS_CONFIG")]
    config: Option<PathBuf>,
    /// Log at the debug level.
    #[arg(long)]
    debug: bool,
    /// Report errors and panics to Sentry.
    #[arg(long, value_name = "DSN", env = "SENTRY_DSN", hide_env_values = true)]
    sentry_dsn: Option<String>,
    #[command(flatten)]
    site_manager: SiteManagerFlags,
}

fn names() -> PossibleValuesParser {
    let simulator = cfg!(feature = "dev").then_some(SIMULATOR);
    let services = Service::ALL.iter().map(|service| service.name());
    PossibleValuesParser::new(services.chain([web_console::NAME]).chain(simulator))
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    raise_open_file_limit().context("cannot raise the limit on open files")?;
    let Options { service, config, debug, sentry_dsn, site_manager } = options;
    ensure!(
        service == Service::SiteManager.name() || !site_manager.any(),
        "one of those flags is only for site-manager; see --help"
    );
    let file = config.as_deref();
    #[cfg(feature = "dev")]
    if service == SIMULATOR {
        tracing_subscriber::fmt().json().flatten_event(true).init();
        return simulator::serve(load_with(file, &[])?).await;
    }
    let is_console = service == web_console::NAME;
    let [log_key, sentry_key] =
        if is_console { ["log", "sentry_dsn"] } else { ["mesh.log", "mesh.sentry_dsn"] };
    let mut flags = Vec::new();
    flags.extend(debug.then(|| (log_key, "debug".to_owned())));
    flags.extend(sentry_dsn.filter(|dsn| !dsn.is_empty()).map(|dsn| (sentry_key, dsn)));
    if is_console {
        return web_console::serve(load_with(file, &flags)?).await;
    }
    match service.parse()? {
        Service::Edge => edge::serve(load_with(file, &flags)?).await,
        Service::OrbiterAuth => orbiter_auth::serve(load_with(file, &flags)?).await,
        Service::BaremetalManager => baremetal_manager::serve(load_with(file, &flags)?).await,
        Service::CompassOrchestrator => compass_orchestrator::serve(load_with(file, &flags)?).await,
        Service::NetworkManager => network_manager::serve(load_with(file, &flags)?).await,
        Service::StoragePlugin => storage_plugin::serve(load_with(file, &flags)?).await,
        Service::OrbiterMetering => orbiter_metering::serve(load_with(file, &flags)?).await,
        Service::AlertRelay => alert_relay::serve(load_with(file, &flags)?).await,
        Service::SiteManager => site_manager::serve(site_manager.load(file, flags)?).await,
    }
}

/// Each agent holds a connection, and the usual soft limit of 1,024 files would cap a site there.
fn raise_open_file_limit() -> rustix::io::Result<()> {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })
}
