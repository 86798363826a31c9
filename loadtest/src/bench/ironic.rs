//! OpenStack Ironic with fake hardware: the nearest peer that anyone can install and run.

mod server;

use std::{net::SocketAddr, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use devstack::Supervisor;
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::{
    cloud::PATIENCE,
    fill::{self, CLIENTS},
    reads::{self, Probe, Reads},
    resources::{Processes, Role},
    wire::Server,
};
use crate::api::Api;

const NODES: u32 = 200;
const API_VERSION: (&str, &str) = ("x-openstack-ironic-api-version", "1.87");
/// Each verb, and the state that it leads to.
const STEPS: [(&str, &str); 3] =
    [("manage", "manageable"), ("provide", "available"), ("active", "active")];
/// Ironic answers polls with the CPU that moves its nodes, so asking more often slows it down.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// It resets connections at 32. It is credited with the best of these.
const CONNECTIONS: [usize; 2] = [1, 16];
const SETTLING: Duration = Duration::from_secs(2);

#[derive(Serialize)]
pub struct Ironic {
    pub version: &'static str,
    pub idle_mib: f64,
    pub nodes: u32,
    pub seconds: f64,
    pub cpu_ms_per_node: f64,
    pub store_cpu_ms_per_node: f64,
    pub curve: Vec<(f64, usize)>,
    pub reads: Reads,
}

impl Ironic {
    pub fn rate(&self) -> f64 {
        f64::from(self.nodes) / self.seconds
    }
}

/// Installs Ironic under `out` the first time.
pub async fn measure(out: &Path, read_time: Duration) -> Result<Ironic> {
    let programs = server::install(out).await?;
    let dir = tempfile::Builder::new().prefix("ironic-").tempdir()?;
    let mut supervisor = Supervisor::new();
    let work = async {
        let (address, _ports) = server::start(&mut supervisor, &programs, dir.path()).await?;
        let pids = supervisor.pids().borrow().clone();
        let pids = pids.into_iter().map(|(name, pid)| (name, pid.cast_signed()));
        drive(address, &Processes::new(pids.collect()), read_time).await
    };
    let outcome = work.await;
    supervisor.stop().await;
    // After a failure, its logs stay.
    outcome.with_context(|| format!("cannot measure Ironic in {}", dir.keep().display()))
}

async fn drive(address: SocketAddr, processes: &Processes, read_time: Duration) -> Result<Ironic> {
    sleep(SETTLING).await;
    let idle_mib = processes.memory()?.total(Role::Service);

    eprintln!("Taking {NODES} of Ironic's nodes to active");
    let api = client(address)?;
    let names: Vec<_> = (0..NODES).map(|number| format!("node-{number}")).collect();
    let (cpu_before, started) = (processes.cpu()?, Instant::now());
    let arrive = async |name: &String| {
        let activated = timeout(PATIENCE, activate(&api, name)).await;
        activated.with_context(|| format!("{name} never became active"))??;
        anyhow::Ok(started.elapsed().as_secs_f64())
    };
    let arrivals = stream::iter(&names).map(arrive).buffer_unordered(CLIENTS).try_collect().await?;
    let seconds = started.elapsed().as_secs_f64();
    let cpu = processes.cpu()?.since(&cpu_before).times(1e3 / f64::from(NODES));
    let (rate, cpu_ms_per_node) = (f64::from(NODES) / seconds, cpu.total(Role::Service));
    eprintln!("  {rate:.2} nodes a second, {cpu_ms_per_node:.0} ms of CPU each");

    Ok(Ironic {
        version: server::VERSION,
        idle_mib,
        nodes: NODES,
        seconds,
        cpu_ms_per_node,
        store_cpu_ms_per_node: cpu.total(Role::Store),
        curve: fill::curve(arrivals),
        reads: best_reads(&Server::plain(address), processes, &names, read_time).await?,
    })
}

fn client(address: SocketAddr) -> Result<Api> {
    // Its server closes idle connections unannounced, which would fail a write that reused one.
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0);
    let (header, version) = API_VERSION;
    Ok(Api::new(http.build()?, &format!("http://{address}/v1")).with(header, version))
}

async fn activate(api: &Api, name: &str) -> Result<()> {
    let node = json!({"name": name, "driver": server::DRIVER});
    api.post("/nodes", &node).await?.json::<Value>()?;
    for (verb, state) in STEPS {
        request_step(api, name, verb).await?;
        await_state(api, name, state).await?;
    }
    Ok(())
}

async fn request_step(api: &Api, name: &str, verb: &str) -> Result<()> {
    let (path, body) = (format!("/nodes/{name}/states/provision"), json!({"target": verb}));
    loop {
        let answer = api.send(Method::PUT, &path, body.to_string()).await?;
        // A conflict means that one of its periodic tasks has the node locked.
        if answer.status != 409 {
            ensure!(answer.is_success(), "{verb} of {name} got {}: {}", answer.status, answer.text);
            return Ok(());
        }
        sleep(POLL_INTERVAL).await;
    }
}

async fn await_state(api: &Api, name: &str, state: &str) -> Result<()> {
    #[derive(Deserialize)]
    struct Node {
        provision_state: String,
        reservation: Option<String>,
        last_error: Option<String>,
    }
    let path = format!("/nodes/{name}?fields=provision_state,reservation,last_error");
    loop {
        sleep(POLL_INTERVAL).await;
        let node: Node = api.read(&path).await?;
        ensure!(node.last_error.is_none(), "{name} failed: {:?}", node.last_error);
        if node.provision_state == state && node.reservation.is_none() {
            return Ok(());
        }
    }
}

async fn best_reads(
    server: &Server,
    processes: &Processes,
    names: &[String],
    time: Duration,
) -> Result<Reads> {
    let probe = |name: &String| Probe::new(server, &format!("/v1/nodes/{name}"), API_VERSION, name);
    let probes: Vec<_> = names.iter().map(probe).collect();
    let each = time / CONNECTIONS.len() as u32;
    let mut runs = Vec::new();
    for connections in CONNECTIONS {
        runs.push(reads::measure(server, processes, &probes, connections, each).await?);
    }
    runs.into_iter()
        .max_by(|a, b| a.per_second.total_cmp(&b.per_second))
        .context("nothing was read")
}
