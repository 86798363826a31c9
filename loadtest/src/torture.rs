//! A seeded random workload under faults, and then a check of each guarantee.

mod fault;
mod portal;
mod proxy;
mod report;
mod rig;
mod round;
mod storm;
mod watch;
mod workload;

use std::time::Duration;

use anyhow::{Result, bail};

use self::round::Round;
pub use self::workload::Workload;
use crate::site::Binary;

/// How long a healthy site may take to answer its clients, or to come to rest. It must outlast the
/// product's longest backoff.
const PATIENCE: Duration = Duration::from_secs(150);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
    /// The first round's seed [default: a random one]
    #[arg(long)]
    seed: Option<u32>,
    /// How many rounds to run, each on a new site and with the next seed
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    seeds: u32,
    /// How many faults to inject in each round
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..))]
    faults: u16,
    /// The mean time between two faults, in milliseconds
    #[arg(long, default_value_t = workload::USUAL_PACE, value_name = "MILLIS")]
    pace: u64,
    /// Keep each round's directory, even if it passes
    #[arg(long)]
    keep: bool,
}

pub async fn run(options: Options) -> Result<()> {
    let gpuaas = options.binary.path()?;
    let first = options.seed.unwrap_or_else(|| fastrand::u32(..1_000_000));
    let pace = Duration::from_millis(options.pace);
    let (mut injected, mut failed) = (0, Vec::new());
    for seed in (0..options.seeds).map(|nth| first.wrapping_add(nth)) {
        println!("seed {seed}");
        let round = Round::start(&gpuaas, seed).await?;
        let passed = match round.play(options.faults.into(), pace).await {
            Ok(report) => {
                print!("{report}");
                injected += report.faults();
                report.passed()
            }
            Err(error) => {
                println!("  FAILED      {error:#}");
                false
            }
        };
        if !passed {
            failed.push(seed);
        }
        if !passed || options.keep {
            println!("  kept        {}", round.keep()?.display());
        }
    }
    if !failed.is_empty() {
        bail!("{} of {} rounds failed, with the seeds {failed:?}", failed.len(), options.seeds);
    }
    println!("No violation. Rounds: {}. Faults: {injected}.", options.seeds);
    Ok(())
}
