//! Measures a release build against its speed targets, back to back with OpenStack Ironic.
//!
//! Every part fails on an answer or a node state that it did not expect, rather than count it.

mod agent;
mod billing;
mod certificates;
mod cloud;
mod clusters;
mod crowd;
mod figures;
mod fill;
mod idle;
mod ironic;
mod latency;
mod orders;
mod pages;
mod placement;
mod plot;
mod reads;
mod resources;
mod revocation;
mod score;
mod storm;
mod table;
mod wire;

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};

use self::{cloud::Cloud, figures::Figures};
use crate::site::Binary;

/// The size of site that the targets are set for.
const FULL_SIZE: u32 = 10_000;
/// The large site has this many times the nodes of the small one.
const SCALE: u32 = 10;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
    /// Run only these parts [default: all]
    #[arg(long, value_delimiter = ',', value_name = "PARTS")]
    only: Vec<Part>,
    /// Leave Ironic out, and with it the targets that are multiples of its figures
    #[arg(long)]
    no_ironic: bool,
    /// Nodes on the large site. Each tenant orders 100
    #[arg(long, default_value_t = FULL_SIZE, value_parser = clap::value_parser!(u32).range(10..=17_000))]
    nodes: u32,
    /// How long to watch idle nodes. Reads and orders each run for a third of it
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(3..=300))]
    seconds: u32,
    /// Holds bench.json, bench.svg and Ironic's installation
    #[arg(long, default_value = "target/bench")]
    out: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    /// Ironic's own figures
    Ironic,
    /// Order all the nodes of the large site. The next five parts do so too
    Fill,
    /// Compare the cost of a node with that on a tenth of the site
    Scaling,
    /// Memory and CPU while the nodes are idle
    Idle,
    /// Status reads
    Reads,
    /// The console's pages
    Pages,
    /// 50 single-node orders a second
    Orders,
    /// One node beside another tenant's order of 1,024
    Fairness,
    /// Fabric deploys for an order of 512
    Fabric,
    /// How long a disabled principal is still admitted
    Revocation,
    /// How long a revoked certificate keeps its connections
    Certificates,
    /// How long an order of 512 takes to be placed on the large site
    Placement,
    /// The memory of the real agent
    Agent,
    /// Usage, closing and exports for a month of the large site
    Billing,
    /// What a cluster of 256 workers takes beyond its nodes
    Clusters,
    /// 10,000 alerts to the portal, while another endpoint hangs
    Storm,
}

impl Options {
    fn wants(&self, part: Part) -> bool {
        let named = self.only.is_empty() || self.only.contains(&part);
        named && !(part == Part::Ironic && self.no_ironic)
    }

    fn wants_any(&self, parts: &[Part]) -> bool {
        parts.iter().any(|&part| self.wants(part))
    }

    fn idle_time(&self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }

    fn load_time(&self) -> Duration {
        self.idle_time() / 3
    }
}

pub async fn run(options: Options) -> Result<()> {
    fs::create_dir_all(&options.out).context("cannot create the directory of --out")?;
    let mut figures = Figures::of_this_computer()?;
    // What was measured before a failure is still worth having.
    let outcome = measure(&options, &mut figures).await;
    report(&figures, &options.out)?;
    outcome
}

async fn measure(options: &Options, figures: &mut Figures) -> Result<()> {
    use Part::{Fabric, Fairness, Fill, Idle, Ironic, Orders, Reads, Revocation, Scaling};

    let gpuaas = options.binary.path()?;
    if options.wants(Ironic) {
        figures.ironic = Some(ironic::measure(&options.out, options.load_time()).await?);
    }
    if options.wants(Scaling) {
        let nodes = options.nodes / SCALE;
        Cloud::with(&gpuaas, nodes, async |cloud| {
            figures.small_fill = Some(fill::measure(cloud, nodes).await?.0);
            Ok(())
        })
        .await?;
    }
    if options.wants_any(&[Fill, Scaling, Idle, Reads, Part::Pages, Orders]) {
        let spare = if options.wants(Orders) { orders::machines(options.load_time()) } else { 0 };
        let work = async |cloud: &mut Cloud| large_site(cloud, options, figures).await;
        Cloud::with(&gpuaas, options.nodes + spare, work).await?;
    }
    if options.wants(Fairness) {
        let fairness = Cloud::with(&gpuaas, crowd::FAIRNESS_MACHINES, crowd::fairness);
        figures.fairness = Some(fairness.await?);
    }
    if options.wants(Fabric) {
        figures.fabric = Some(Cloud::with(&gpuaas, crowd::FABRIC_ORDER, crowd::fabric).await?);
    }
    if options.wants(Revocation) {
        figures.revocation = Some(revocation::measure(&gpuaas).await?);
    }
    if options.wants(Part::Certificates) {
        figures.certificates = Some(certificates::measure(&gpuaas).await?);
    }
    if options.wants(Part::Placement) {
        figures.placement = Some(placement::measure(&gpuaas, options.nodes).await?);
    }
    if options.wants(Part::Agent) {
        figures.agent_mib = Some(agent::peak_mib(&gpuaas).await?);
    }
    if options.wants(Part::Clusters) {
        figures.clusters = Some(clusters::measure(&gpuaas).await?);
    }
    if options.wants(Part::Storm) {
        figures.storm_seconds = Some(storm::measure(&gpuaas).await?);
    }
    if options.wants(Part::Billing) {
        figures.billing = Some(billing::measure(&gpuaas, options.nodes).await?);
    }
    Ok(())
}

async fn large_site(cloud: &mut Cloud, options: &Options, figures: &mut Figures) -> Result<()> {
    figures.empty_memory = Some(cloud.processes.memory()?);
    let (fill, holdings) = fill::measure(cloud, options.nodes).await?;
    figures.fill = Some(fill);
    if options.wants(Part::Idle) {
        figures.idle = Some(idle::measure(cloud, options.nodes, options.idle_time()).await?);
    }
    if options.wants(Part::Reads) {
        figures.reads = Some(reads::of_nodes(cloud, &holdings, options.load_time()).await?);
    }
    if options.wants(Part::Pages) {
        figures.pages = Some(pages::measure(cloud, &holdings).await?);
    }
    if options.wants(Part::Orders) {
        figures.orders = Some(orders::measure(cloud, &holdings, options.load_time()).await?);
    }
    Ok(())
}

fn report(figures: &Figures, out: &Path) -> Result<()> {
    let rows = score::rows(figures);
    if rows.is_empty() && figures.ironic.is_none() {
        return Ok(());
    }
    println!("\n{}\n{}", table::by_process(figures), table::scores(&rows));
    println!("{}", figures.caption());
    let json = serde_json::json!({"rows": rows, "figures": figures});
    let files = [("bench.json", format!("{json:#}\n")), ("bench.svg", plot::draw(figures, &rows))];
    for (name, content) in files {
        let path = out.join(name);
        fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))?;
        println!("Wrote {}", path.display());
    }
    Ok(())
}
