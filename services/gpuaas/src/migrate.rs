//! `gpuaas migrate`, and the schema of each service.

use std::path::PathBuf;

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use domain::Service;
use mesh::config::Settings;
use serde::Deserialize;
use store::{Postgres, schema::Schema};

use crate::process;

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_parser = services())]
    service: Service,
    /// The service's TOML file, of which only [database] is read.
    #[arg(long, short, env = "GPUAAS_CONFIG")]
    config: Option<PathBuf>,
}

fn services() -> impl TypedValueParser<Value = Service> {
    let with_database = Service::ALL.iter().filter(|&&service| schema_of(service).is_some());
    PossibleValuesParser::new(with_database.map(|service| service.name()))
        .try_map(|name| name.parse::<Service>())
}

/// `None` for the edge, which has no database.
pub fn schema_of(service: Service) -> Option<Schema> {
    Some(match service {
        Service::Edge => return None,
        Service::OrbiterAuth => Schema::Postgres(&orbiter_auth::MIGRATIONS),
        Service::OrbiterMetering => Schema::Postgres(&orbiter_metering::MIGRATIONS),
        Service::AlertRelay => Schema::Postgres(&alert_relay::MIGRATIONS),
        Service::SiteManager => Schema::Postgres(&site_manager::MIGRATIONS),
        Service::BaremetalManager => Schema::Mongo(baremetal_manager::SCHEMA),
        Service::CompassOrchestrator => Schema::Mongo(compass_orchestrator::SCHEMA),
        Service::NetworkManager => Schema::Mongo(network_manager::SCHEMA),
        Service::StoragePlugin => Schema::Mongo(storage_plugin::SCHEMA),
    })
}

/// The `[database]` section, whatever else the settings hold.
pub fn database(settings: &Settings) -> anyhow::Result<store::Config> {
    #[derive(Deserialize)]
    struct Sections {
        database: store::Config,
    }
    Ok(settings.parse::<Sections>()?.database)
}

pub async fn run(Options { service, config }: Options) -> anyhow::Result<()> {
    let database = database(&Settings::read_only("database", config.as_deref())?)?;
    process::start_logging();
    let version = migrate(service, &database).await?.version().version;
    cli::print(&format!("The database of {service} is ready for schema version {version}.\n"))
}

/// Waits for the database, and does to it what the service's start would.
pub async fn migrate(service: Service, database: &store::Config) -> anyhow::Result<Schema> {
    let schema = schema_of(service).with_context(|| format!("{service} has no database"))?;
    match (schema, service) {
        (Schema::Postgres(own), _) => Postgres::connect(database, own).await?.pool().close().await,
        (_, Service::BaremetalManager) => baremetal_manager::migrate(database).await?,
        (_, Service::CompassOrchestrator) => compass_orchestrator::migrate(database).await?,
        (_, Service::NetworkManager) => network_manager::migrate(database).await?,
        (_, Service::StoragePlugin) => storage_plugin::migrate(database).await?,
        (Schema::Mongo(_), _) => anyhow::bail!("{service} has no migration for MongoDB"),
    }
    Ok(schema)
}
