//! `gpuaas serve`.

use std::path::PathBuf;

use anyhow::Context;
use clap::builder::PossibleValuesParser;
use domain::Service;
use mesh::config::load;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Served like a service, though it is no member of the mesh.
pub const SIMULATOR: &str = "simulator";

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_parser = names())]
    service: String,
    /// A TOML file. Variables such as GPUAAS__DATABASE__URL override it.
    #[arg(long, short, env = "GPUAAS_CONFIG")]
    config: Option<PathBuf>,
}

fn names() -> PossibleValuesParser {
    let simulator = cfg!(feature = "dev").then_some(SIMULATOR);
    PossibleValuesParser::new(Service::ALL.iter().map(|service| service.name()).chain(simulator))
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    raise_open_file_limit().context("cannot raise the limit on open files")?;
    let file = options.config.as_deref();
    #[cfg(feature = "dev")]
    if options.service == SIMULATOR {
        tracing_subscriber::fmt().json().flatten_event(true).init();
        return simulator::serve(load(file)?).await;
    }
    match options.service.parse()? {
        Service::Edge => edge::serve(load(file)?).await,
        Service::OrbiterAuth => orbiter_auth::serve(load(file)?).await,
        Service::BaremetalManager => baremetal_manager::serve(load(file)?).await,
        Service::NetworkManager => network_manager::serve(load(file)?).await,
        Service::StoragePlugin => storage_plugin::serve(load(file)?).await,
        Service::OrbiterMetering => orbiter_metering::serve(load(file)?).await,
        Service::AlertRelay => alert_relay::serve(load(file)?).await,
        Service::SiteManager => site_manager::serve(load(file)?).await,
    }
}

/// Each agent holds a connection, and the usual soft limit of 1,024 files would cap a site there.
fn raise_open_file_limit() -> rustix::io::Result<()> {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })
}
