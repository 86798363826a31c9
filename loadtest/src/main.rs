//! The command line of the torture test and the benchmark.

use std::process::ExitCode;

use clap::Parser;
use loadtest::{bench, torture};

/// Tortures and measures gpuaas from the outside.
#[derive(Parser)]
#[command(name = "loadtest", version)]
enum Command {
    /// Run a random workload under faults, then check the nine guarantees.
    Torture(torture::Options),
    /// Measure speed and size against their targets, beside OpenStack Ironic.
    Bench(bench::Options),
}

#[tokio::main]
async fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Torture(options) => torture::run(options).await,
        Command::Bench(options) => bench::run(options).await,
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
