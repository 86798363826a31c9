//! `gpuaas restore`: load a backup, compare it with the devices, and accept the differences.

mod comparison;
mod report;
mod site;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use backup::{Archive, Hold, Load, Stage};
use domain::time::{self, Tz};
use store::hold::Gap;

use self::{comparison::Comparison, site::Site};
use crate::backups::{Choice, contents};

const NO_RESTORE: &str = "no restore is under way; begin with `gpuaas restore load` or `hold`";
const NEXT: &str = "Every service now waits. Go on with `gpuaas restore compare`.\n";

#[derive(clap::Args)]
#[command(after_help = cli::examples![
    "restore load 20270101T060000.000Z --config-dir /etc/gpuaas",
    "restore compare --config-dir /etc/gpuaas",
    "restore accept 5f1c0de9a2b4 --config-dir /etc/gpuaas",
])]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    /// The folder with backup.toml, and each service's SERVICE.toml.
    #[arg(long, value_name = "DIR", env = "GPUAAS_CONFIG_DIR", global = true)]
    config_dir: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write the CA's files from a backup into an empty folder.
    Pki {
        /// Its name, or `latest`.
        backup: Choice,
        #[arg(long, value_name = "DIR")]
        to: PathBuf,
    },
    /// Stop every service, and replace its database with the one in a backup.
    Load {
        /// Its name, or `latest`.
        backup: Choice,
        /// Replace databases that are not empty.
        #[arg(long)]
        overwrite: bool,
        /// Go on without this sealing key, and so without the secrets under it.
        #[arg(long = "lost-key", value_name = "FINGERPRINT")]
        lost_keys: Vec<String>,
    },
    /// Stop every service, for databases that were set back by other means.
    Hold {
        /// The time that the oldest of them was set back to.
        #[arg(long, value_name = "TIME")]
        since: String,
    },
    /// Show how the devices differ from the records, and what accepting would do.
    Compare {
        /// Print JSON.
        #[arg(long)]
        json: bool,
    },
    /// Do what the comparison said, and let the services run.
    Accept {
        /// As the comparison printed it. Another one means that something has changed since.
        digest: String,
    },
}

pub async fn run(Options { command, config_dir }: Options) -> anyhow::Result<()> {
    let site = Site::new(config_dir.context("name the folder of settings with --config-dir")?);
    match command {
        Command::Pki { backup, to } => {
            let archive = &Archive::open(&site.backup()?)?;
            backup::extract_files(archive, backup.among(archive).await?, &to).await?;
            cli::print(&format!("The CA's files are in {}.\n", to.display()))
        }
        Command::Load { backup, overwrite, lost_keys } => {
            let archive = &Archive::open(&site.backup()?)?;
            let id = backup.among(archive).await?;
            let load = Load { archive, id, may_overwrite: overwrite, lost_keys: &lost_keys };
            let manifest = load.run(site.targets().await?).await?;
            cli::print(&format!("Loaded backup {id}: {}.\n{NEXT}", contents(&manifest)))
        }
        Command::Hold { since } => {
            let gap = Gap { since: time::parse("--since", &since, Tz::UTC)?, until: time::now() };
            ensure!(gap.since <= gap.until, "--since must not lie in the future");
            // An earlier hold's records are older still.
            let gap = Gap {
                since: site.hold().await?.map_or(gap.since, |it| it.gap.since.min(gap.since)),
                ..gap
            };
            backup::hold(&mut site.databases().await?, Hold { gap, stage: Stage::Loaded }).await?;
            cli::print(NEXT)
        }
        Command::Compare { json } => {
            let Hold { gap, stage } = site.hold().await?.context(NO_RESTORE)?;
            ensure!(
                stage == Stage::Loaded,
                "it was accepted; repeat `gpuaas restore accept` to finish"
            );
            let report = Comparison::make(&site, gap).await?.report();
            cli::print(&if json { format!("{:#}\n", report.to_json()) } else { report.to_string() })
        }
        Command::Accept { digest } => {
            let Hold { gap, stage } = site.hold().await?.context(NO_RESTORE)?;
            if stage == Stage::Loaded {
                let comparison = Comparison::make(&site, gap).await?;
                ensure!(
                    comparison.report().digest() == digest.trim(),
                    "nothing was changed: that is not the digest of the present comparison; \
                     run `gpuaas restore compare` again, and read it"
                );
                let accepted = comparison.accept().await;
                accepted.context("every service still waits; compare and accept again")?;
            }
            site.lift_hold(gap).await?;
            cli::print(&format!("Accepted. The services are starting.\n\n{}", report::losses(gap)))
        }
    }
}
