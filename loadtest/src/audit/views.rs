//! What the API shows an operator.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use chrono::{SecondsFormat, SubsecRound, Utc};
use rust_decimal::Decimal;
use serde::Deserialize;

use super::{
    apps::{INSTANCES, Instance},
    clusters::{self, CLUSTERS, Cluster},
    devices::Realm,
    ids::{
        ClusterId, EventId, IntentId, MachineId, NetworkId, NodeId, OrderId, ProjectId, TenantId,
        Time,
    },
    ledger::Ledger,
};
use crate::api::Api;

#[derive(Clone)]
pub struct Views {
    /// The end of the window that usage was asked for.
    pub at: Time,
    pub nodes: BTreeMap<NodeId, Node>,
    pub machines: Vec<Machine>,
    pub clusters: Vec<Cluster>,
    pub instances: Vec<Instance>,
    pub tenants: BTreeMap<TenantId, Tenant>,
    /// Of the tenants that are in service, and of the deleted ones, whose bills stay.
    pub accounts: BTreeMap<TenantId, Account>,
    pub dead_letters: Vec<DeadLetter>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Node {
    pub node_id: NodeId,
    pub order_id: OrderId,
    pub machine_id: MachineId,
    pub network_id: NetworkId,
    pub tenant_id: TenantId,
    pub project_id: ProjectId,
    pub state: NodeState,
    pub phase: String,
    pub reason: String,
    pub addresses: Vec<String>,
    pub gpu_count: usize,
    pub vcpus: usize,
    pub labels: Labels,
    pub created_at: Time,
    pub active_at: Option<Time>,
    pub billed_until: Option<Time>,
    pub progress: Progress,
    pub version: u64,
    pub powered_off: bool,
    pub operation_error: String,
    /// Empty unless it stands in for a reported node.
    pub replaces: NodeId,
    /// Empty unless it is a cluster's.
    pub cluster_id: ClusterId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, strum::Display)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum NodeState {
    Pending,
    Provisioning,
    Active,
    Releasing,
    Released,
    Failed,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Labels {
    pub intent: Option<IntentId>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Progress {
    pub history: Vec<PhaseEntry>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct PhaseEntry {
    pub phase: String,
    pub at: Time,
}

impl Node {
    pub fn has_ended(&self) -> bool {
        matches!(self.state, NodeState::Released | NodeState::Failed)
    }

    pub fn is_replacement(&self) -> bool {
        !self.replaces.0.is_empty()
    }

    pub fn reinstalls(&self) -> usize {
        self.progress.history.iter().filter(|entry| entry.phase == "UNINSTALLING").count()
    }

    /// When it was released or began to fail.
    pub fn let_go_at(&self) -> Option<Time> {
        const WAY_DOWN: [&str; 5] =
            ["DRAINING", "EVICTING", "DETACHING", "RETURNING_QUOTA", "ENDED"];
        self.progress.history.iter().find(|it| WAY_DOWN.contains(&&*it.phase)).map(|it| it.at)
    }

    /// Whether the tenant had both this node and that one at some moment.
    pub fn overlaps(&self, other: &Self) -> bool {
        let began_in_time = |one: &Self, other: &Self| {
            one.active_at.is_some_and(|start| other.billed_until.is_none_or(|end| start < end))
        };
        began_in_time(self, other) && began_in_time(other, self)
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Machine {
    pub machine_id: MachineId,
    pub state: MachineState,
    pub reason: String,
    pub cordon: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum MachineState {
    Onboarding,
    Available,
    Leased,
    Cleaning,
    Quarantined,
    Testing,
    AwaitingApproval,
    Cordoned,
    Maintenance,
    Retired,
}

#[derive(Clone, Deserialize)]
pub struct Tenant {
    pub tenant_id: TenantId,
    pub realm_name: String,
    pub state: TenantState,
    pub reason: String,
}

impl Tenant {
    /// It has all that onboarding gives.
    pub fn is_in_service(&self) -> bool {
        matches!(self.state, TenantState::Active | TenantState::Suspended)
    }

    /// It has nothing left on any device.
    pub fn has_ended(&self) -> bool {
        matches!(self.state, TenantState::Failed | TenantState::Deleted)
    }

    pub fn realm(&self) -> Realm {
        Realm { name: self.realm_name.clone(), tenant_id: Some(self.tenant_id.clone()) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum TenantState {
    Pending,
    Active,
    Suspended,
    Failed,
    Deleting,
    Deleted,
}

#[derive(Clone)]
pub struct Account {
    pub quota: Quota,
    pub usage: Usage,
    pub cluster_usage: clusters::Hours,
    /// The nodes' rows in the CSV export of the present month.
    pub charges: Vec<Charge>,
    pub ledger: Ledger,
}

#[derive(Clone, Deserialize)]
pub struct Quota {
    pub nodes: Standing,
    pub gpus: Standing,
    pub vcpus: Standing,
    pub storage_gb: Standing,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Standing {
    pub limit: Option<usize>,
    pub used: usize,
}

#[derive(Clone, Deserialize)]
pub struct Usage {
    pub totals: Hours,
    pub projects: Vec<ProjectUsage>,
}

#[derive(Clone, Deserialize)]
pub struct ProjectUsage {
    pub project_id: ProjectId,
    #[serde(flatten)]
    pub hours: Hours,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Hours {
    pub node_hours: Decimal,
    pub gpu_hours: Decimal,
    pub cpu_hours: Decimal,
}

#[derive(Clone)]
pub struct Charge {
    pub node_id: NodeId,
    pub start: Time,
    pub end: Time,
}

#[derive(Clone, Debug, Deserialize)]
pub struct DeadLetter {
    pub event_id: EventId,
    pub resource_id: String,
    pub r#type: String,
}

impl Views {
    pub(super) async fn read(operator: &Api) -> Result<Self> {
        let at = Utc::now().trunc_subsecs(3);
        let nodes: Vec<Node> = operator.list("/api/baremetal-manager/nodes").await?;
        let tenants: Vec<Tenant> = operator.list("/api/tenants").await?;
        let mut accounts = BTreeMap::new();
        let is_billed = |it: &&Tenant| it.is_in_service() || it.state == TenantState::Deleted;
        for Tenant { tenant_id, .. } in tenants.iter().filter(is_billed) {
            accounts.insert(tenant_id.clone(), Account::read(operator, tenant_id, at).await?);
        }
        Ok(Self {
            at,
            nodes: nodes.into_iter().map(|node| (node.node_id.clone(), node)).collect(),
            clusters: operator.list(CLUSTERS).await?,
            instances: operator.list(INSTANCES).await?,
            machines: operator.list("/api/baremetal-manager/machines").await?,
            tenants: tenants.into_iter().map(|it| (it.tenant_id.clone(), it)).collect(),
            accounts,
            dead_letters: operator.list("/api/alerts/dead-letters").await?,
        })
    }

    /// The ordered node whose quota this one holds, through any number of reports.
    pub fn share_of<'a>(&'a self, node: &'a Node) -> &'a NodeId {
        self.nodes.get(&node.replaces).map_or(&node.node_id, |earlier| self.share_of(earlier))
    }

    pub fn nodes_of<'a>(&'a self, tenant: &'a TenantId) -> impl Iterator<Item = &'a Node> + Clone {
        self.nodes.values().filter(move |node| node.tenant_id == *tenant)
    }
}

impl Account {
    async fn read(operator: &Api, tenant: &TenantId, at: Time) -> Result<Self> {
        #[derive(Deserialize)]
        struct Quotas {
            resources: Quota,
        }
        #[derive(Deserialize)]
        struct Totals {
            totals: clusters::Hours,
        }
        let quotas: Quotas = operator.read(&format!("/api/metering/quota/{tenant}")).await?;
        let (to, period) = (at.to_rfc3339_opts(SecondsFormat::Millis, true), at.format("%Y-%m"));
        let usage = format!("/api/metering/usage?tenant_id={tenant}&from=2020-01-01&to={to}");
        let export = format!("/api/metering/export/csv?tenant_id={tenant}&period={period}");
        let (usage, export) = (operator.get(&usage).await?, operator.get(&export).await?);
        ensure!(export.is_success(), "cannot export {tenant}'s charges: {}", export.text);
        Ok(Self {
            quota: quotas.resources,
            usage: usage.json()?,
            cluster_usage: usage.json::<Totals>()?.totals,
            charges: export
                .text
                .lines()
                .skip(1)
                .filter_map(|row| Charge::parse(row).transpose())
                .collect::<Result<_>>()?,
            ledger: Ledger::read(operator, tenant).await?,
        })
    }
}

impl Charge {
    /// `None` for a row that is not a node's.
    fn parse(row: &str) -> Result<Option<Self>> {
        let cells: Vec<_> = row.split(',').collect();
        let [_, _, node_id, _, _, start, end] =
            *cells.first_chunk().with_context(|| format!("the CSV row {row:?} is short"))?;
        if node_id.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self {
            node_id: NodeId(node_id.to_owned()),
            start: start.parse()?,
            end: end.parse()?,
        }))
    }
}
