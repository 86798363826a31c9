//! A seeded random workload under faults, and then a check of each guarantee.

use crate::site::Binary;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    anyhow::bail!("there is no workload for {} yet", options.binary.path()?.display())
}
