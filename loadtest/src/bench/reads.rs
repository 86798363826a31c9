//! Reads nodes' status as fast as a server answers, with one request in flight on each connection.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde::Serialize;
use tokio::time::{Instant, timeout};

use super::{
    cloud::{Cloud, PATIENCE},
    fill::Holding,
    latency::Latency,
    resources::{Processes, Shares},
    wire::{Connection, Server},
};

const CONNECTIONS: usize = 32;
/// Not counted. Connections and pools open in this time.
const WARM_UP: Duration = Duration::from_secs(2);

#[derive(Serialize)]
pub struct Reads {
    pub connections: usize,
    pub per_second: f64,
    pub latency: Latency,
    pub cpu_us_per_read: Shares,
}

/// The read of one node.
pub struct Probe {
    request: Vec<u8>,
    /// The reply must name it.
    node: String,
}

impl Probe {
    pub fn new(server: &Server, path: &str, (header, value): (&str, &str), node: &str) -> Self {
        let host = server.address;
        let request = format!("GET {path} HTTP/1.1\r\nhost: {host}\r\n{header}: {value}\r\n\r\n");
        Self { request: request.into(), node: node.to_owned() }
    }
}

/// Reads all the nodes at random, each with its own tenant's token.
pub async fn of_nodes(cloud: &Cloud, holdings: &[Holding], duration: Duration) -> Result<Reads> {
    let edge = Server::edge_of(&cloud.site)?;
    let mut probes = Vec::new();
    for Holding { tenant, nodes } in holdings {
        let bearer = format!("Bearer {}", tenant.token);
        probes.extend(nodes.iter().map(|node| {
            let path = format!("/api/baremetal-manager/{}/status", node.0);
            Probe::new(&edge, &path, ("authorization", &bearer), &node.0)
        }));
    }
    measure(&edge, &cloud.processes, &probes, CONNECTIONS, duration).await
}

pub async fn measure(
    server: &Server,
    processes: &Processes,
    probes: &[Probe],
    connections: usize,
    duration: Duration,
) -> Result<Reads> {
    eprintln!("Reading {} nodes over {connections} connections for {duration:?}", probes.len());
    let mut pool: Vec<_> = (0..connections).map(|_| Connection::new(server.clone())).collect();
    let mut read_for = async |duration| {
        let end = Instant::now() + duration;
        let readers = try_join_all(pool.iter_mut().map(|it| read_until(it, probes, end)));
        let times = timeout(duration + PATIENCE, readers).await.context("a read hangs")??;
        anyhow::Ok(times.concat())
    };
    read_for(WARM_UP).await?;

    let (cpu_before, started) = (processes.cpu()?, Instant::now());
    let times = read_for(duration).await?;
    let (seconds, count) = (started.elapsed().as_secs_f64(), times.len() as f64);
    let reads = Reads {
        connections,
        per_second: count / seconds,
        cpu_us_per_read: processes.cpu()?.since(&cpu_before).times(1e6 / count),
        latency: Latency::of(times)?,
    };
    eprintln!("  {:.0} a second, p99 {:.1} ms", reads.per_second, reads.latency.p99_ms);
    Ok(reads)
}

async fn read_until(
    connection: &mut Connection,
    probes: &[Probe],
    end: Instant,
) -> Result<Vec<Duration>> {
    let mut times = Vec::new();
    while Instant::now() < end {
        let Probe { request, node } = fastrand::choice(probes).context("there is no node")?;
        let sent = Instant::now();
        let (status, body) = connection.exchange(request).await.context("a read got no reply")?;
        times.push(sent.elapsed());
        ensure!(status == 200 && body.contains(node), "reading {node} gave {status}: {body}");
    }
    Ok(times)
}
