//! How long a storm of alerts takes to reach the portal, while a subscriber never answers.

use std::{collections::HashSet, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::cloud::{Cloud, PATIENCE, between};
use crate::site::Intake;

pub const ALERTS: usize = 10_000;
/// As many as Prometheus sends at once.
const BATCH: usize = 256;

#[derive(Deserialize)]
struct Call {
    path: String,
    body: String,
    status: u16,
    received_at: DateTime<Utc>,
}

/// From the first request to the intake until the portal has the last alert, in seconds.
pub async fn measure(gpuaas: &Path) -> Result<f64> {
    Cloud::with(gpuaas, 1, async |cloud| {
        let (site, intake) = (&cloud.site, Intake::open(&cloud.site, gpuaas).await?);
        let hanging = site.subscriber(0, "hanging")?;
        cloud.operator.post("/api/alerts/subscribe", &hanging).await?.json::<Value>()?;

        let alert = |nth| json!({"labels": {"alertname": "Storm", "severity": "critical", "nth": format!("{nth}")}});
        let (alerts, began_at) = (Vec::from_iter((0..ALERTS).map(alert)), Utc::now());
        for batch in alerts.chunks(BATCH) {
            intake.send(batch).await?;
        }
        let (mut read, mut arrived, mut last_at) = (0, HashSet::new(), began_at);
        while arrived.len() < ALERTS {
            ensure!(between(last_at, Utc::now()) < PATIENCE, "only {} alerts have arrived", arrived.len());
            sleep(Duration::from_millis(500)).await;
            let calls: Vec<Call> = site.sim.list(&format!("/inbox?offset={read}")).await?;
            read += calls.len();
            for call in calls.iter().filter(|call| call.path.ends_with("/webhooks/alerts") && call.status == 200) {
                let event: Value = call.body.parse()?;
                let nth = event["data"]["details"]["nth"].as_str().context("an alert has lost its label")?;
                if arrived.insert(nth.to_owned()) {
                    last_at = call.received_at;
                }
            }
        }
        Ok(between(began_at, last_at).as_secs_f64())
    })
    .await
}
