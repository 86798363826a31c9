//! The gRPC handlers.

mod events;
mod quota;
mod rates;
mod usage;

use store::Postgres;

use crate::store::MIGRATIONS;

/// Implements every gRPC service of orbiter-metering.
#[derive(Clone)]
pub struct Api {
    pub(crate) db: Postgres,
}

impl Api {
    /// Waits for the database, and brings its schema up to date.
    pub async fn connect(config: &store::Config) -> anyhow::Result<Self> {
        Ok(Self { db: Postgres::connect(config, &MIGRATIONS).await? })
    }
}
