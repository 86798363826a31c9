//! `gpuaas demo`: plays the portal through the public API, and checks each claim that it prints.

mod fleet;
mod healing;
mod show;

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use client::Client;
use domain::Code;
use proto::{
    auth::v1::{CreateTenantRequest, GetTenantRequest, NewProject, Tenant, TenantState},
    baremetal::v1::{
        AllocateRequest, AllocateResponse, GetMachineRequest, GetNodeRequest, Machine,
        MachineState, Node, NodeState, ReleaseNodeRequest,
    },
    common::v1::QuotaLimits,
    metering::v1::{ExportCsvRequest, GetUsageRequest, Usage},
    network::v1::{GetNetworkRequest, Network},
    storage::v1::{Directory, GetDirectoryRequest},
};
use serde::Deserialize;
use serde_json::{Value, json};

use self::show::Show;
use crate::dev::{self, Stack};

const TENANT: &str = "acme";
const PROJECT: &str = "training";
/// How long the node is kept, so that there is something to bill.
const HOLD: Duration = Duration::from_secs(2);
/// For each wait. A busy machine takes over a minute to build a cluster.
const PATIENCE: Duration = Duration::from_mins(5);

#[derive(Clone, Copy, clap::Args)]
pub struct Options {
    /// Then let a GPU fall off the bus under a cluster, and watch that heal
    #[arg(long)]
    self_healing: bool,
    /// Then fill the site with tenants, nodes and faults, and leave it running to explore
    #[arg(long)]
    keep: bool,
}

pub async fn run(scenes: Options) -> anyhow::Result<()> {
    let show = Show::start();
    show.step("Start the stores, Prometheus, the services and a simulated data centre");
    let mut dir = tempfile::Builder::new().prefix("gpuaas-demo-").tempdir()?;
    let options = dev::Options {
        dir: dir.path().to_owned(),
        machines: Some(if scenes.keep { 96 } else { 8 }),
        port: Some(0),
        ..Default::default()
    };
    if scenes.self_healing || scenes.keep {
        // Nobody should wait a quarter of a minute for each scrape.
        std::fs::write(dir.path().join("overrides.toml"), "prometheus.interval = '2s'\n")?;
    }
    let mut is_over = false;
    let played = dev::with_stack(&options, async |stack| {
        play(stack, &show, scenes).await?;
        is_over = true;
        if scenes.keep {
            println!("\nIn the console, log in as an operator, or to the organization {TENANT}.");
            return dev::serve(stack).await;
        }
        println!("\nDone. With --keep it stays up, and `gpuaas dev` runs the same stack empty.");
        Ok(())
    })
    .await;
    dir.disable_cleanup(played.is_err());
    played.with_context(|| {
        format!("the demo failed; its logs are in {}/logs", dir.path().display())
    })?;
    ensure!(is_over, "the demo was interrupted");
    Ok(())
}

async fn play(stack: &Stack, show: &Show, scenes: Options) -> anyhow::Result<()> {
    show.note(format!("the API is at {}, behind mTLS", stack.plan.api_url()));
    let operator = stack.portal.client()?.with_token(stack.sim.platform_token().await?);
    onboard(&operator, show).await?;

    let claims =
        json!({ "domain_id": TENANT, "project_id": PROJECT, "roles": ["Cell Administrator"] });
    let user = stack.portal.client()?.with_token(stack.sim.token(TENANT, claims).await?);
    let demo = Demo { stack, show, operator, user };
    let node = demo.order().await?;
    demo.exceed_quota().await?;
    tokio::time::sleep(HOLD).await;
    let node = demo.release(node).await?;
    demo.bill(&node).await?;
    if scenes.self_healing {
        demo.heal().await?;
    }
    if scenes.keep {
        demo.populate().await?;
    }
    Ok(())
}

async fn onboard(operator: &Client, show: &Show) -> anyhow::Result<()> {
    show.step(format!("Onboard the tenant {TENANT}, with a quota of 8 GPUs"));
    let quota = QuotaLimits { gpus: Some(8), storage_gb: Some(1000), ..Default::default() };
    let request = CreateTenantRequest {
        tenant_id: TENANT.into(),
        name: "Acme Research".into(),
        projects: vec![NewProject { project_id: PROJECT.into(), name: String::new() }],
        quota: Some(quota),
        ..Default::default()
    };
    let _: Tenant = operator.call(&request).await?;
    let mut phases = show.phases();
    let tenant = until("the tenant to be ACTIVE", async || {
        let tenant: Tenant = operator.call(&GetTenantRequest { tenant_id: TENANT.into() }).await?;
        phases.follow(&tenant.progress);
        ensure!(tenant.state() != TenantState::Failed, "onboarding failed: {}", tenant.reason);
        Ok((tenant.state() == TenantState::Active).then_some(tenant))
    })
    .await?;

    let network_id = tenant.default_network_id;
    let network: Network = operator.call(&GetNetworkRequest { network_id }).await?;
    let vlans = network.vlans.context("the network has no VLANs")?;
    let vlans = [vlans.control_plane, vlans.gpu_worker, vlans.load_balancer, vlans.reserved];
    show.note(format!("VRF {} with VLANs {vlans:?}, and PKey {}", network.vrf, network.pkey));
    let storage: Directory =
        operator.call(&GetDirectoryRequest { tenant_id: TENANT.into() }).await?;
    show.note(format!("{} behind the nodemap {}", storage.path, storage.nodemap));
    Ok(())
}

struct Demo<'a> {
    stack: &'a Stack,
    show: &'a Show,
    operator: Client,
    user: Client,
}

/// A machine as the simulated devices have it.
#[derive(Deserialize)]
struct Hardware {
    machine_id: String,
    disk_dirty: bool,
    vlans: Vec<u16>,
    pkeys: Vec<String>,
    nodemap: Option<String>,
}

impl Demo<'_> {
    async fn order(&self) -> anyhow::Result<Node> {
        self.show.step("Order one h100-8 node, as the project's administrator");
        let order: AllocateResponse = self.user.call(&one_node()).await?;
        let node = self.follow(&order.node_id, NodeState::Active, 0).await?;
        let Node { node_id, machine_id, addresses, .. } = &node;
        self.show
            .note(format!("node {node_id} is machine {machine_id}, at {}", addresses.join(", ")));

        let Hardware { vlans, pkeys, nodemap, .. } = self.hardware(machine_id).await?;
        let nodemap = nodemap.context("the machine is in no nodemap")?;
        ensure!(!vlans.is_empty() && !pkeys.is_empty(), "the machine is not in its network");
        let pkeys = pkeys.join(", ");
        self.show.note(format!("the devices have it in VLANs {vlans:?}, PKey {pkeys}, {nodemap}"));
        self.await_webhook(&node, "ACTIVE").await?;
        Ok(node)
    }

    async fn exceed_quota(&self) -> anyhow::Result<()> {
        self.show.step("Order a second node, which the quota does not cover");
        match self.user.call::<AllocateResponse>(&one_node()).await {
            Err(refusal) if refusal.code() == Some(Code::QuotaExceeded) => {
                self.show.note(refusal.to_string());
                Ok(())
            }
            Err(other) => Err(other.into()),
            Ok(_) => bail!("the order was accepted"),
        }
    }

    async fn release(&self, node: Node) -> anyhow::Result<Node> {
        self.show.step("Drain and release the node");
        let release = ReleaseNodeRequest {
            node_id: node.node_id.clone(),
            drain: Some(true),
            drain_seconds: None,
        };
        let _: Node = self.user.call(&release).await?;
        let shown = node.progress.map_or(0, |progress| progress.history.len());
        let node = self.follow(&node.node_id, NodeState::Released, shown).await?;
        self.await_webhook(&node, "RELEASED").await?;

        let request = GetMachineRequest { machine_id: node.machine_id.clone() };
        until("the machine to be offered again", async || {
            let machine: Machine = self.operator.call(&request).await?;
            Ok((machine.state() == MachineState::Available).then_some(()))
        })
        .await?;
        let left = self.hardware(&node.machine_id).await?;
        let detached = left.vlans.is_empty() && left.pkeys.is_empty() && left.nodemap.is_none();
        ensure!(detached && !left.disk_dirty, "the machine was offered before it was clean");
        self.show.note("the machine is erased, in no tenant's VLAN, PKey or nodemap, and on offer");
        Ok(node)
    }

    async fn bill(&self, node: &Node) -> anyhow::Result<()> {
        self.show.step("Read the bill");
        let time = |at| proto::time::decode(at).context("a time is out of range");
        let from = time(node.active_at.context("the node was never active")?)?;
        let to = time(node.billed_until.context("the node is still being billed")?)?;
        let request = GetUsageRequest {
            tenant_id: TENANT.into(),
            from: from.to_rfc3339(),
            to: (to + Duration::from_hours(1)).to_rfc3339(),
            ..Default::default()
        };
        let held = (to - from).as_seconds_f64();
        let totals = until("usage to match the time held", async || {
            let totals = self.user.call::<Usage>(&request).await?.totals.unwrap_or_default();
            let billed = totals.node_hours.parse::<f64>()? * 3600.0;
            Ok(((billed - held).abs() < 0.0005).then_some(totals))
        })
        .await?;
        let gpus = node.gpu_count;
        self.show.note(format!("{gpus} GPUs for {held:.3} s make {} GPU-hours", totals.gpu_hours));

        let period = from.format("%Y-%m").to_string();
        let export = ExportCsvRequest { tenant_id: TENANT.into(), period, ..Default::default() };
        self.show.table(&self.user.request(&export).bytes().await?.body)
    }

    /// Prints the node's phases as they pass, but for the first `shown`.
    async fn follow(&self, node_id: &str, goal: NodeState, shown: usize) -> anyhow::Result<Node> {
        let mut phases = self.show.phases().skipping(shown);
        until("the node to settle", async || {
            let node: Node = self.user.call(&GetNodeRequest { node_id: node_id.into() }).await?;
            phases.follow(&node.progress);
            ensure!(node.state() != NodeState::Failed, "the node failed: {}", node.reason);
            Ok((node.state() == goal).then_some(node))
        })
        .await
    }

    async fn hardware(&self, machine_id: &str) -> anyhow::Result<Hardware> {
        let machines = self.stack.sim.list::<Hardware>("/machines").await?;
        machines.into_iter().find(|it| it.machine_id == machine_id).context("no such machine")
    }

    async fn await_webhook(&self, node: &Node, state: &str) -> anyhow::Result<()> {
        let event = self.await_event(&node.node_id, |data| data["state"] == state).await?;
        self.show.note(format!(
            "the portal received the webhook {}",
            event["type"].as_str().unwrap_or_default()
        ));
        Ok(())
    }

    /// The first call to the portal whose data is about the node, and as wanted.
    async fn await_event(
        &self,
        node_id: &str,
        wanted: impl Fn(&Value) -> bool,
    ) -> anyhow::Result<Value> {
        #[derive(Deserialize)]
        struct Call {
            body: String,
        }
        until("the portal's webhook", async || {
            let calls = self.stack.sim.list::<Call>("/inbox").await?;
            let mut events = calls.iter().filter_map(|it| it.body.parse::<Value>().ok());
            Ok(events.find(|event| event["data"]["node_id"] == node_id && wanted(&event["data"])))
        })
        .await
    }
}

fn one_node() -> AllocateRequest {
    AllocateRequest {
        flavor: "h100-8".into(),
        os_image: "ubuntu-24.04".into(),
        tenant_id: TENANT.into(),
        project_id: PROJECT.into(),
        ..Default::default()
    }
}

async fn until<T>(
    what: &str,
    mut check: impl AsyncFnMut() -> anyhow::Result<Option<T>>,
) -> anyhow::Result<T> {
    let poll = async {
        loop {
            if let Some(found) = check().await? {
                return Ok(found);
            }
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    };
    let in_time = tokio::time::timeout(PATIENCE, poll).await;
    in_time.with_context(|| format!("gave up waiting for {what}"))?
}
