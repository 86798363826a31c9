//! How full each pool is, for `/metrics`.

use std::sync::Arc;

use mesh::Gauge;

use crate::store::{Level, Stock, levels};

pub async fn read((db, stock): (store::Mongo, Arc<Stock>)) -> domain::Result<Vec<Gauge>> {
    let gauges = |level: Level| {
        [("gpuaas_pool_size", level.size), ("gpuaas_pool_used", level.used)]
            .map(|(name, value)| Gauge::new(name, value as f64).with("pool", &level.name))
    };
    Ok(levels(&db, &stock).await?.into_iter().flat_map(gauges).collect())
}
