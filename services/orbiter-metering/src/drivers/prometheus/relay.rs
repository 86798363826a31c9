//! Queries that a tenant wrote, and the watch on which leases are being scraped.

use std::collections::HashMap;

use domain::{Error, NodeId, Result, time::Time};
use reqwest::Method;
use serde::Deserialize;

use super::Prometheus;

#[derive(Deserialize)]
struct Complaint {
    error: String,
}

#[derive(Deserialize)]
struct Vector {
    result: Vec<Sample>,
}

#[derive(Deserialize)]
struct Sample {
    metric: HashMap<String, String>,
    value: (f64, String),
}

impl Prometheus {
    /// The server's answer as it came. Every query in `form` must have been confined.
    pub async fn pass_on(&self, endpoint: &'static str, form: &[(&str, String)]) -> Result<String> {
        let reply = self
            .send(self.http.request(Method::POST, &format!("/api/v1/{endpoint}")).form(form))
            .await?;
        if matches!(reply.status.as_u16(), 400 | 422)
            && let Ok(Complaint { error }) = reply.json()
        {
            return Err(Error::invalid("query", error.chars().take(500).collect::<String>()));
        }
        Ok(reply.accepted("run a query")?.text().to_owned())
    }

    /// When each lease was last scraped, of those that still are.
    pub async fn latest_scrapes(&self) -> Result<Vec<(NodeId, Time)>> {
        let form = [("query", r#"max by (node_id) (timestamp(up{node_id!=""}))"#)];
        let request = self.http.request(Method::POST, "/api/v1/query").form(&form);
        let vector: Vector = self.ask(request, "run a query").await?;
        let scrape = |Sample { metric, value: (_, seconds) }| {
            let at = Time::from_timestamp_millis((seconds.parse::<f64>().ok()? * 1000.0) as i64)?;
            Some((metric.get("node_id")?.parse().ok()?, at))
        };
        Ok(vector.result.into_iter().filter_map(scrape).collect())
    }
}
