//! A real Prometheus, which scrapes the simulator under the configuration that we ship.

use std::{path::Path, time::Duration};

use anyhow::{Context, ensure};
use devstack::{Prometheus, Store, Supervisor};
use domain::Service;
use serde::Deserialize;
use serde_json::{Value, json};
use site_manager::Config;

use super::{certificates, kept::Kept, plan::Plan, stack::CA};
use crate::certificates::Holder;

const SHIPPED: &str = include_str!("../../../../deploy/prometheus/prometheus.yml");
/// The name of its client certificate.
pub const CLIENT: &str = "prometheus";

/// The table `[prometheus]` of `overrides.toml`.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scraping {
    /// Between two scrapes, and between two readings of the targets.
    #[serde(default, with = "humantime_serde")]
    interval: Option<Duration>,
}

impl Scraping {
    /// `None` for `prometheus = false`.
    pub fn read(overrides: Option<Value>) -> anyhow::Result<Option<Self>> {
        let scraping: Self = match overrides {
            Some(Value::Bool(false)) => return Ok(None),
            Some(Value::Bool(true)) | None => Self::default(),
            Some(table) => serde_json::from_value(table)?,
        };
        let allowed = Duration::from_millis(100)..=Duration::from_hours(1);
        ensure!(
            scraping.interval.is_none_or(|interval| allowed.contains(&interval)),
            "`interval` must be from 100ms to 1h"
        );
        Ok(Some(scraping))
    }

    /// Starts Prometheus without waiting for it. Its certificate is renewed while the result lives.
    pub async fn start(
        self,
        supervisor: &mut Supervisor,
        dir: &Path,
        plan: &Plan,
        authority: Config,
    ) -> anyhow::Result<Kept> {
        let holder = Holder::Client(CLIENT.parse()?);
        certificates::provide_client(&dir.join("pki"), &authority, &holder).await?;
        let certificate = Kept::start(dir, plan, holder, authority)?;
        let port = plan.address(Store::Prometheus.name()).port();
        let started = Prometheus::start(supervisor, dir, port, &self.config(dir, plan)?).await;
        started.context(
            "cannot start Prometheus; `prometheus = false` in overrides.toml does without",
        )?;
        Ok(certificate)
    }

    /// In JSON, which is YAML too.
    fn config(self, dir: &Path, plan: &Plan) -> anyhow::Result<String> {
        let mut config: Value = serde_saphyr::from_str(SHIPPED)?;
        let job = &mut config["scrape_configs"][0];
        let mut discovery = job["http_sd_configs"][0].take();
        let tls = &mut discovery["tls_config"];
        tls["ca_file"] = json!(dir.join(CA));
        tls["cert_file"] = json!(dir.join(format!("pki/{CLIENT}.pem")));
        tls["key_file"] = json!(dir.join(format!("pki/{CLIENT}.key")));
        if let Some(interval) = self.interval {
            let interval = json!(format!("{}ms", interval.as_millis()));
            discovery["refresh_interval"] = interval.clone();
            job["scrape_interval"] = interval.clone();
            job["scrape_timeout"] = interval;
        }

        // Prometheus scrapes a target once, however many replicas name it.
        let ports =
            plan.replicas_of(Service::BaremetalManager).filter_map(|it| it.discovery_port());
        let at_replica = |port: String| {
            discovery["url"] = json!(format!("https://{}/targets", plan.address(&port)));
            discovery.clone()
        };
        job["http_sd_configs"] = ports.map(at_replica).collect();
        // A simulated machine's address may be a real host's here, whatever the overrides say.
        job["relabel_configs"] = json!([
            { "action": "keep", "source_labels": ["__address__"], "regex": r"127\.0\.0\.1:\d+" },
        ]);
        Ok(format!("{config:#}\n"))
    }
}
