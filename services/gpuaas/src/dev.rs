//! `gpuaas dev`: the whole product on loopback, with real stores and a simulated data centre.

mod certificates;
mod kept;
mod manifest;
mod plan;
mod pointer;
mod portal;
mod prometheus;
mod replica;
mod seed;
mod settings;
pub mod sim;
mod stack;

use std::path::PathBuf;

use devstack::DirLock;

pub use self::stack::{Stack, with_stack};
use self::{manifest::Manifest, pointer::Pointer};

#[derive(Default, clap::Args)]
pub struct Options {
    /// Holds the stack's data, keys and logs. Starting on it again resumes from there.
    #[arg(long, default_value = ".gpuaas")]
    pub dir: PathBuf,
    /// How many GPU machines to simulate [default: as before, or 64]
    #[arg(long, value_parser = clap::value_parser!(u32).range(..=50_000))]
    pub machines: Option<u32>,
    /// The API's port; 0 picks free ports for everything [default: as before, or 8443]
    #[arg(long)]
    pub port: Option<u16>,
    /// How many processes of each service to run [default: as before, or 1]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=8))]
    pub replicas: Option<u8>,
    /// How many members MongoDB's replica set has [default: as before, or 1]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=7))]
    pub mongo_members: Option<u8>,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let _lock = DirLock::acquire(&options.dir)?;
    Manifest::clear(&options.dir)?;
    with_stack(&options, serve).await.map(drop)
}

/// Tells of the stack, and keeps `dev.json` current for as long as it runs.
pub async fn serve(stack: &Stack) -> anyhow::Result<()> {
    let (manifest, _pointer) = (Manifest::clear(&stack.dir)?, Pointer::to(&stack.dir));
    let mut pids = stack.pids.clone();
    let children = stack.children();
    let mut announced = false;
    loop {
        // Never name fewer children than there are, as during a restart.
        let complete = pids.wait_for(|pids| pids.len() >= children).await?.clone();
        manifest.write(stack, &complete)?;
        if !std::mem::replace(&mut announced, true) {
            announce(stack, &manifest);
        }
        pids.changed().await?;
    }
}

fn announce(stack: &Stack, manifest: &Manifest) {
    println!("gpuaas is ready. Stop it with Ctrl-C.");
    println!("  Console     {}", stack.plan.console_url());
    println!("  API         {}", stack.plan.api_url());
    println!("  Simulator   {}", stack.plan.sim_url());
    if let Some(prometheus) = &stack.prometheus {
        println!("  Prometheus  {}", prometheus.url());
    }
    println!("  Details     {}", manifest.path().display());
    println!("  Logs        {}", stack.dir.join("logs").display());
}
