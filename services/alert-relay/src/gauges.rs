//! Makes a backlog visible. Each replica reports the whole database.

use std::time::Duration;

use metrics::gauge;
use store::Postgres;

use crate::store::deliveries;

const INTERVAL: Duration = Duration::from_secs(2);

pub async fn run(db: Postgres) -> anyhow::Result<()> {
    loop {
        match deliveries::backlog(db.pool()).await {
            Ok(backlog) => {
                gauge!("gpuaas_dead_letters").set(backlog.dead as f64);
                gauge!("gpuaas_deliveries_pending").set(backlog.pending as f64);
                gauge!("gpuaas_oldest_pending_delivery_seconds").set(backlog.oldest_seconds);
            }
            Err(error) => tracing::warn!(error = domain::chain(&error), "cannot count deliveries"),
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
