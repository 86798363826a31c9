//! Makes a backlog visible.

use mesh::Gauge;
use store::Postgres;

use crate::store::lanes;

pub async fn read(db: Postgres) -> domain::Result<Vec<Gauge>> {
    let backlog = lanes::backlog(db.pool()).await?;
    Ok(vec![
        Gauge::new("gpuaas_dead_letters", backlog.dead as f64),
        Gauge::new("gpuaas_platform_dead_letters", backlog.dead_of_platform as f64),
        Gauge::new("gpuaas_deliveries_pending", backlog.pending as f64),
        Gauge::new("gpuaas_oldest_pending_delivery_seconds", backlog.oldest_seconds),
    ])
}
