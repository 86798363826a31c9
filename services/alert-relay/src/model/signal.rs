//! One alert as Prometheus, vmalert or Alertmanager sends it.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest};
use chrono::TimeDelta;
use domain::{Error, MachineId, NodeId, ProjectId, Result, TenantId, parse_optional, time::Time};
use proto::events::v1::{Audience, Severity};
use serde::Deserialize;

use super::one_line;

const MAX_LABELS: usize = 64;
const MAX_TEXT: usize = 1024;
/// How far a rule engine's clock may run ahead of ours. It ends a resolved alert at its own present,
/// and a firing one at least four evaluations later.
const SKEW: TimeDelta = TimeDelta::seconds(1);
/// The scrape job of our own services. No tenant can write a series under it.
const OWN_JOB: &str = "gpuaas";
/// They tell the replicas of one rule engine apart, whose alerts are the same.
const REPLICA_LABELS: [&str; 2] = ["replica", "prometheus_replica"];
/// An alert has a field for each of these.
const OWN_LABELS: [&str; 8] = [
    "alertname",
    "severity",
    "audience",
    "job",
    "machine_id",
    "node_id",
    "tenant_id",
    "project_id",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Wire {
    labels: BTreeMap<String, String>,
    annotations: Option<BTreeMap<String, String>>,
    starts_at: Option<Time>,
    ends_at: Option<Time>,
    /// Only Alertmanager says.
    status: Option<Status>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Firing,
    Resolved,
}

#[derive(Clone, Debug, Default)]
pub struct Signal {
    /// The same whichever way it came.
    pub fingerprint: String,
    pub name: String,
    pub severity: Severity,
    pub audience: Audience,
    /// The machine is broken, and not merely its workload.
    pub fatal: bool,
    pub machine_id: Option<MachineId>,
    /// The lease that the target was scraped under.
    pub node_id: Option<NodeId>,
    /// Only where one of our services names them.
    pub tenant_id: Option<TenantId>,
    pub project_id: Option<ProjectId>,
    pub summary: String,
    pub details: BTreeMap<String, String>,
    pub starts_at: Time,
    pub resolved_at: Option<Time>,
    /// By when its sender will repeat it, if it still fires.
    pub expires_at: Option<Time>,
}

impl Signal {
    pub fn parse(json: &str, now: Time) -> Result<Self> {
        let Wire { mut labels, annotations, starts_at, ends_at, status } =
            serde_json::from_str(json)
                .map_err(|error| Error::invalid("alert", one_line(&error.to_string(), 200)))?;
        labels.retain(|name, value| !value.is_empty() && !REPLICA_LABELS.contains(&name.as_str()));
        if labels.len() > MAX_LABELS {
            return Err(Error::invalid("labels", format!("at most {MAX_LABELS} are allowed")));
        }
        let label = |name: &str| labels.get(name).map_or("", String::as_str);
        let name = one_line(label("alertname"), 128);
        if name.is_empty() {
            return Err(Error::invalid("labels.alertname", "is required"));
        }

        // Go writes an unset time as the year 1.
        let set = |time: Option<Time>| time.filter(|time| time.timestamp() > 0);
        let (starts_at, ends_at) = (set(starts_at).map_or(now, |at| at.min(now)), set(ends_at));
        let is_over =
            status.map_or(ends_at.is_some_and(|at| at <= now + SKEW), |it| it == Status::Resolved);

        let machine_id = parse_optional("labels.machine_id", label("machine_id"))?;
        let is_ours = label("job") == OWN_JOB && machine_id.is_none();
        let trusted = |name| if is_ours { label(name) } else { "" };
        let audience = audience(label("audience"));
        let summary = annotations.as_ref().and_then(|annotations| annotations.get("summary"));
        // Where a target is scraped is nothing for its tenant to know.
        let is_detail = |name: &str| {
            !OWN_LABELS.contains(&name) && (name != "instance" || audience == Audience::Operators)
        };
        let details = labels.iter().filter(|(name, _)| is_detail(name));
        let canonical = serde_json::to_vec(&labels).map_err(Error::internal)?;
        Ok(Self {
            fingerprint: hex::encode(digest(&SHA256, &canonical)),
            severity: severity(label("severity")),
            audience,
            fatal: label("fault") == "fatal" && machine_id.is_some(),
            node_id: parse_optional("labels.node_id", label("node_id"))?,
            tenant_id: parse_optional("labels.tenant_id", trusted("tenant_id"))?,
            project_id: parse_optional("labels.project_id", trusted("project_id"))?,
            machine_id,
            summary: one_line(summary.unwrap_or(&name), MAX_TEXT),
            details: details
                .map(|(name, value)| (one_line(name, 128), one_line(value, MAX_TEXT)))
                .collect(),
            name,
            starts_at,
            resolved_at: is_over.then(|| ends_at.unwrap_or(now).clamp(starts_at, now)),
            expires_at: ends_at.filter(|_| status.is_none()),
        })
    }
}

/// An operator's own rule may use other words. Its alert must arrive all the same.
fn severity(word: &str) -> Severity {
    match &*word.to_ascii_lowercase() {
        "critical" | "page" => Severity::Critical,
        "info" | "none" => Severity::Info,
        _ => Severity::Warning,
    }
}

fn audience(word: &str) -> Audience {
    match &*word.to_ascii_lowercase() {
        "tenant" => Audience::Tenant,
        "both" => Audience::Both,
        "dashboard" => Audience::Dashboard,
        _ => Audience::Operators,
    }
}
