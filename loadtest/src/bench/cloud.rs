//! A site whose devices take no time, with its tenants and its portal's inbox.

use std::{collections::HashMap, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::resources::Processes;
use crate::{
    api::{Answer, Api},
    site::{Site, Spec, Stack},
    wait,
};

pub const PROJECT: &str = "bench";
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const REPORT_INTERVAL: Duration = Duration::from_secs(15);
/// How long a site may go without progress.
pub const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct NodeId(pub String);

pub struct Cloud {
    pub site: Site,
    pub processes: Processes,
    pub inbox: Inbox,
    portal: Api,
    pub operator: Api,
}

impl Cloud {
    /// Runs `work` on a new site. After a failure, its directory stays.
    pub async fn with<T>(
        gpuaas: &Path,
        machines: u32,
        work: impl AsyncFnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        // Scraping thousands of machines would take the cores that are being measured.
        Self::with_settings(gpuaas, machines, json!({"prometheus": false}), work).await
    }

    pub async fn with_settings<T>(
        gpuaas: &Path,
        machines: u32,
        mut overrides: Value,
        work: impl AsyncFnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        eprintln!("Starting a site of {machines} machines");
        let started = Instant::now();
        overrides["simulator"]["delays"] = delays(Duration::ZERO);
        let overrides = toml::to_string(&overrides)?;
        let stack = Stack::start(&Spec { overrides, ..Spec::new(gpuaas, machines) }).await?;
        eprintln!("  ready after {:.0?}, in {}", started.elapsed(), stack.dir.display());
        match async { work(&mut Self::open(&stack).await?).await }.await {
            Ok(outcome) => Ok(outcome),
            Err(error) => Err(error.context(format!("on the site in {}", stack.keep()?.display()))),
        }
    }

    async fn open(site: &Site) -> Result<Self> {
        let http = site.portal_https()?.timeout(PATIENCE).build()?;
        let portal = Api::new(http, &site.manifest.api);
        Ok(Self {
            site: site.clone(),
            processes: Processes::new(site.pids()?),
            inbox: Inbox { site: site.clone(), read: 0, activations: HashMap::new() },
            operator: portal.bearing(&site.sim.operator_token().await?),
            portal,
        })
    }

    pub async fn slow_down_fabric(&self, delay: Duration) -> Result<()> {
        self.site.sim.post::<Value>("/delays", delays(delay)).await.map(drop)
    }

    /// Onboards a tenant that may hold `quota` nodes, and signs in as its administrator.
    pub async fn onboard(&self, id: &str, quota: u32) -> Result<Tenant> {
        let projects = [json!({"project_id": PROJECT})];
        let quota = json!({"nodes": quota});
        let body = json!({"tenant_id": id, "name": id, "projects": projects, "quota": quota});
        let accepted = self.operator.post("/api/tenants", &body).await?.json::<Value>();
        accepted.with_context(|| format!("cannot onboard {id}"))?;

        let path = format!("/api/tenants/{id}");
        wait::until(&format!("{id} to be onboarded"), PATIENCE, || async {
            let tenant: Value = self.operator.read(&path).await?;
            match tenant["state"].as_str() {
                Some("ACTIVE") => Ok(Some(())),
                Some("PENDING") => Ok(None),
                _ => bail!("onboarding went wrong: {tenant}"),
            }
        })
        .await?;

        let claims = json!({"domain_id": id, "roles": ["Tenant Administrator"]});
        let token = self.site.sim.token(id, claims).await?;
        Ok(Tenant { id: id.to_owned(), api: self.portal.bearing(&token), token })
    }
}

fn delays(fabric: Duration) -> Value {
    let fabric = format!("{}ms", fabric.as_millis());
    json!({"deploy": "0s", "erase": "0s", "release": "0s", "kubeadm": "0s", "fabric": fabric})
}

pub struct Tenant {
    pub token: String,
    pub id: String,
    pub api: Api,
}

impl Tenant {
    /// Orders nodes under a new idempotency key, as a careful portal would.
    pub async fn try_order(&self, count: u32) -> Result<Answer> {
        let order = json!({
            "flavor": "h100-8",
            "os_image": "ubuntu-24.04",
            "tenant_id": self.id,
            "project_id": PROJECT,
            "count": count,
        });
        let api = self.api.with("idempotency-key", &format!("{:032x}", fastrand::u128(..)));
        Ok(api.post("/api/baremetal-manager/allocate", &order).await?)
    }

    /// An order that must be accepted.
    pub async fn order(&self, count: u32) -> Result<Vec<NodeId>> {
        #[derive(Deserialize)]
        struct Order {
            nodes: Vec<Node>,
        }
        let order = self.try_order(count).await?.json::<Order>();
        let Order { nodes } = order.with_context(|| format!("{} cannot order", self.id))?;
        ensure!(nodes.len() == count as usize, "an order of {count} got {} nodes", nodes.len());
        Ok(nodes.into_iter().map(|node| node.node_id).collect())
    }
}

#[derive(Deserialize)]
struct Node {
    node_id: NodeId,
    state: String,
}

/// A node's becoming `ACTIVE`, and the portal's hearing of it.
#[derive(Clone, Copy)]
pub struct Activation {
    pub happened_at: DateTime<Utc>,
    pub received_at: DateTime<Utc>,
}

impl Activation {
    pub fn webhook_delay(&self) -> Duration {
        between(self.happened_at, self.received_at)
    }
}

/// The services, the simulator and the benchmark all read one clock.
pub fn between(start: DateTime<Utc>, end: DateTime<Utc>) -> Duration {
    (end - start).to_std().unwrap_or_default()
}

/// The webhooks that the portal received. Following them costs the services nothing.
pub struct Inbox {
    site: Site,
    read: usize,
    activations: HashMap<NodeId, Activation>,
}

impl Inbox {
    /// Waits until all of `nodes` are `ACTIVE`.
    pub async fn await_active(&mut self, nodes: &[NodeId]) -> Result<Vec<Activation>> {
        let mut waiting: Vec<_> = nodes.iter().collect();
        let (mut progressed, mut reported) = (Instant::now(), Instant::now());
        loop {
            waiting.retain(|node| !self.activations.contains_key(node));
            let Some(NodeId(laggard)) = waiting.first() else {
                return Ok(nodes.iter().map(|node| self.activations[node]).collect());
            };
            ensure!(progressed.elapsed() < PATIENCE, "node {laggard} never became ACTIVE");
            if reported.elapsed() > REPORT_INTERVAL {
                eprintln!("  waiting for {} nodes, such as {laggard}", waiting.len());
                reported = Instant::now();
            }
            sleep(POLL_INTERVAL).await;
            if self.catch_up().await? > 0 {
                progressed = Instant::now();
            }
        }
    }

    /// Whether all of `nodes` were `ACTIVE` at the last look.
    pub fn has_all(&self, nodes: &[NodeId]) -> bool {
        nodes.iter().all(|node| self.activations.contains_key(node))
    }

    /// Reads the new calls, and returns how many there were.
    async fn catch_up(&mut self) -> Result<usize> {
        #[derive(Deserialize)]
        struct Call {
            path: String,
            body: String,
            status: u16,
            received_at: DateTime<Utc>,
        }
        #[derive(Deserialize)]
        struct Event {
            time: DateTime<Utc>,
            data: Node,
        }
        let calls: Vec<Call> = self.site.sim.list(&format!("/inbox?offset={}", self.read)).await?;
        let changes = calls.iter().filter(|call| call.path.ends_with("/state-change"));
        for Call { body, status, received_at, .. } in changes {
            ensure!(*status == 200, "the portal answered {status} to {body}");
            let Event { time, data } =
                serde_json::from_str(body).with_context(|| format!("cannot parse {body}"))?;
            ensure!(data.state == "ACTIVE", "a node became {}: {body}", data.state);
            let activation = Activation { happened_at: time, received_at: *received_at };
            self.activations.entry(data.node_id).or_insert(activation);
        }
        self.read += calls.len();
        Ok(calls.len())
    }
}
