//! A real Prometheus, which scrapes the simulator under the configuration that we ship.

use std::{fs, net::SocketAddr, path::Path, time::Duration};

use anyhow::{Context, ensure};
use devstack::{Prometheus, Store, Supervisor};
use domain::Service;
use serde::Deserialize;
use serde_json::{Value, json};
use site_manager::Config;

use super::{certificates, kept::Kept, plan::Plan, replica::Replica, stack::CA};
use crate::certificates::Holder;

const SHIPPED: &str = include_str!("../../../../deploy/prometheus/prometheus.yml");
const RULES: &str = include_str!("../../../../deploy/prometheus/rules.yml");
/// The name of its client certificate.
pub const CLIENT: &str = "prometheus";

/// The table `[prometheus]` of `overrides.toml`.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scraping {
    /// Between two scrapes, two readings of the targets, and two evaluations of the rules.
    #[serde(default, with = "humantime_serde")]
    interval: Option<Duration>,
    /// Gets the alerts in place of alert-relay.
    alertmanager: Option<SocketAddr>,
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
        ensure!(
            scraping.alertmanager.is_none_or(|it| it.ip().is_loopback()),
            "`alertmanager` must be on loopback"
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
        fs::write(dir.join("config/rules.yml"), RULES)?;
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
        config["rule_files"] = json!(["../config/rules.yml"]);
        if let Some(interval) = self.interval {
            let interval = json!(format!("{}ms", interval.as_millis()));
            config["global"] = json!({"evaluation_interval": interval});
            for job in config["scrape_configs"].as_array_mut().into_iter().flatten() {
                (job["scrape_interval"], job["scrape_timeout"]) =
                    (interval.clone(), interval.clone());
            }
            config["scrape_configs"][0]["http_sd_configs"][0]["refresh_interval"] = interval;
        }
        let own = |replica: Replica| json!({"targets": [plan.address(&replica.admin_port())], "labels": {"service": replica.service}});
        config["scrape_configs"][1]["static_configs"] =
            plan.replicas().into_iter().map(own).collect();

        let job = &mut config["scrape_configs"][0];
        let mut discovery = job["http_sd_configs"][0].take();
        let tls = &mut discovery["tls_config"];
        tls["ca_file"] = json!(dir.join(CA));
        tls["cert_file"] = json!(dir.join(format!("pki/{CLIENT}.pem")));
        tls["key_file"] = json!(dir.join(format!("pki/{CLIENT}.key")));
        let alerting = self.alerting(plan, tls.clone());
        // Prometheus scrapes a target once, however many replicas name it.
        let ports =
            plan.replicas_of(Service::BaremetalManager).filter_map(|it| it.prometheus_port());
        let at_replica = |port: String| {
            discovery["url"] = json!(format!("https://{}/targets", plan.address(&port)));
            discovery.clone()
        };
        job["http_sd_configs"] = ports.map(at_replica).collect();
        // A simulated machine's address may be a real host's here, whatever the overrides say.
        job["relabel_configs"] = json!([
            { "action": "keep", "source_labels": ["__address__"], "regex": r"127\.0\.0\.1:\d+" },
        ]);
        config["alerting"]["alertmanagers"] = json!([alerting]);
        Ok(format!("{config:#}\n"))
    }

    /// Straight to every replica of alert-relay, unless there is an Alertmanager.
    fn alerting(self, plan: &Plan, mut tls: Value) -> Value {
        if let Some(alertmanager) = self.alertmanager {
            return json!({"static_configs": [{"targets": [alertmanager]}]});
        }
        let ports = plan.replicas_of(Service::AlertRelay).filter_map(|it| it.prometheus_port());
        let targets: Vec<_> = ports.map(|port| plan.address(&port)).collect();
        tls["server_name"] = Service::AlertRelay.dns_name().into();
        json!({"scheme": "https", "tls_config": tls, "static_configs": [{"targets": targets}]})
    }
}
