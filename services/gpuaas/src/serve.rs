//! `gpuaas serve`.

mod site_manager_flags;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::builder::PossibleValuesParser;
use domain::Service;
use mesh::{Serving, config::Settings};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::site_manager_flags::SiteManagerFlags;
use crate::migrate;

/// Served like a service, though it is no member of the mesh.
pub const SIMULATOR: &str = "simulator";

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_parser = names())]
    service: String,
    /// A TOML file. Variables such as GPUAAS__DATABASE__URL override it.
    #[arg(long, short, env = "GPUAAS_CONFIG")]
    config: Option<PathBuf>,
    /// Check the settings and exit, without opening a port or a connection.
    #[arg(long)]
    check: bool,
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
    let Options { service: name, config, check, debug, sentry_dsn, site_manager } = options;
    let service = name.parse::<Service>().ok();
    let is_site_manager = service == Some(Service::SiteManager);
    ensure!(
        is_site_manager || !site_manager.any(),
        "one of those flags is only for site-manager; see --help"
    );
    let [production_key, log_key, sentry_key] = match name.as_str() {
        web_console::NAME => ["production", "log", "sentry_dsn"],
        _ => ["mesh.production", "mesh.log", "mesh.sentry_dsn"],
    };
    let mut flags = Vec::new();
    if name != SIMULATOR {
        flags.extend(debug.then(|| (log_key, "debug".to_owned())));
        flags.extend(sentry_dsn.filter(|dsn| !dsn.is_empty()).map(|dsn| (sentry_key, dsn)));
        flags.extend(site_manager.settings().filter(|_| is_site_manager));
    }
    let settings = Settings::read(config.as_deref(), &flags)?;
    if settings.switch(production_key)?.unwrap_or(!cfg!(feature = "dev")) {
        ensure!(name != SIMULATOR, "production mode refuses to serve the simulator");
        mesh::production::enter(&settings)?;
    }

    let serving = match service {
        Some(service) => prepare(service, &settings, site_manager)?,
        None => prepare_outsider(&name, &settings)?,
    };
    if check {
        if let Some(schema) = service.and_then(migrate::schema_of) {
            schema.check(&migrate::database(&settings)?).await?;
        }
        return cli::print(&format!("The settings of {name} are valid.\n"));
    }
    raise_open_file_limit().context("cannot raise the limit on open files")?;
    let outcome = serving.await;
    if let Err(error) = &outcome {
        mesh::report_exit(error).await;
    }
    outcome
}

/// Checks the settings. The service starts only once it is awaited.
fn prepare(
    service: Service,
    settings: &Settings,
    flags: SiteManagerFlags,
) -> anyhow::Result<Serving> {
    macro_rules! checked {
        ($krate:ident) => {
            checked!($krate, settings.parse()?)
        };
        ($krate:ident, $config:expr) => {{
            let config: $krate::Config = $config;
            config.validate().map(|()| $krate::serve(config))
        }};
    }
    match service {
        Service::Edge => checked!(edge),
        Service::OrbiterAuth => checked!(orbiter_auth),
        Service::BaremetalManager => checked!(baremetal_manager),
        Service::CompassOrchestrator => checked!(compass_orchestrator),
        Service::NetworkManager => checked!(network_manager),
        Service::StoragePlugin => checked!(storage_plugin),
        Service::OrbiterMetering => checked!(orbiter_metering),
        Service::AlertRelay => checked!(alert_relay),
        Service::SiteManager => checked!(site_manager, flags.apply(settings.parse()?)),
    }
}

/// The same for what is no member of the mesh.
fn prepare_outsider(name: &str, settings: &Settings) -> anyhow::Result<Serving> {
    match name {
        #[cfg(feature = "dev")]
        SIMULATOR => {
            tracing_subscriber::fmt().json().flatten_event(true).init();
            Ok(Box::pin(simulator::serve(settings.parse()?)))
        }
        _ => {
            let config: web_console::Config = settings.parse()?;
            config.validate().map(|()| web_console::serve(config))
        }
    }
}

/// Each agent holds a connection, and the usual soft limit of 1,024 files would cap a site there.
fn raise_open_file_limit() -> rustix::io::Result<()> {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })
}
