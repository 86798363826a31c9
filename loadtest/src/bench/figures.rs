//! Everything that one run measured. A part that did not run is `None`.

use std::{fs, thread};

use anyhow::Result;
use serde::Serialize;

use super::{
    FULL_SIZE,
    billing::Billing,
    clusters::Clusters,
    crowd::{Fabric, Fairness},
    fill::Fill,
    idle::Idle,
    ironic::Ironic,
    latency::Latency,
    orders::Orders,
    pages::Pages,
    placement::Placement,
    reads::Reads,
    resources::Shares,
};

#[derive(Default, Serialize)]
pub struct Figures {
    pub cores: usize,
    pub processor: String,
    pub ironic: Option<Ironic>,
    pub small_fill: Option<Fill>,
    /// MiB, once the large site has its machines and before it has a tenant.
    pub empty_memory: Option<Shares>,
    pub fill: Option<Fill>,
    pub idle: Option<Idle>,
    pub reads: Option<Reads>,
    pub pages: Option<Pages>,
    pub orders: Option<Orders>,
    pub fairness: Option<Fairness>,
    pub fabric: Option<Fabric>,
    pub revocation: Option<Latency>,
    pub certificates: Option<Latency>,
    pub placement: Option<Placement>,
    pub agent_mib: Option<f64>,
    pub billing: Option<Billing>,
    pub clusters: Option<Clusters>,
    pub storm_seconds: Option<f64>,
}

impl Figures {
    pub fn of_this_computer() -> Result<Self> {
        let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
        let model = cpuinfo.lines().find_map(|it| it.strip_prefix("model name")?.split_once(": "));
        Ok(Self {
            cores: thread::available_parallelism()?.get(),
            processor: model.map_or("an unnamed processor", |(_, name)| name).to_owned(),
            ..Self::default()
        })
    }

    /// The conditions of the run, which belong beside any figure from it.
    pub fn caption(&self) -> String {
        let Self { cores, processor, .. } = self;
        let hardware =
            format!("{cores} cores of {processor}, shared with stores, simulator and load.");
        match &self.fill {
            Some(Fill { nodes, .. }) if *nodes < FULL_SIZE => {
                format!("{hardware} Only {nodes} nodes: the targets are set for {FULL_SIZE}.")
            }
            _ => hardware,
        }
    }
}
