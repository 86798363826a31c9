//! `gpuaas backup`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail};
use backup::{Archive, BackupId, Config, Manifest};
use domain::time;
use secrecy::ExposeSecret;

use crate::{migrate::schema_of, process};

/// How soon a failed backup is tried again, unless the next is due sooner.
const RETRY: Duration = Duration::from_mins(10);

#[derive(clap::Args)]
#[command(after_help = cli::examples![
    "backup --config backup.toml",
    "backup list --config backup.toml",
])]
pub struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    /// A TOML file that names the databases, the key and the bucket.
    #[arg(long, short, env = "GPUAAS_CONFIG", global = true)]
    config: Option<PathBuf>,
    /// Go on until SIGINT or SIGTERM, and take one whenever the newest is this old.
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    every: Option<Duration>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the backups, oldest first.
    List,
    /// Read a backup to its last byte. Changes nothing.
    Verify {
        /// Its name, or `latest`.
        #[arg(default_value = "latest")]
        backup: Choice,
    },
}

/// `None` is the latest.
#[derive(Clone, Copy)]
pub struct Choice(Option<BackupId>);

impl std::str::FromStr for Choice {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        (text != "latest").then(|| text.parse()).transpose().map(Self)
    }
}

impl Choice {
    pub async fn among(self, archive: &Archive) -> anyhow::Result<BackupId> {
        match self.0 {
            Some(id) => Ok(id),
            None => archive.list().await?.pop().context("there is no backup yet"),
        }
    }
}

pub async fn run(Options { command, config, every }: Options) -> anyhow::Result<()> {
    let path = config.context("name the settings with --config")?;
    let config: Config = mesh::config::load(Some(&path))?;
    let archive = Archive::open(&config)?;
    match (command, every) {
        (None, None) => cli::print(&take(&config, &archive).await?),
        (None, Some(every)) => {
            process::start_logging();
            process::until_stopped(repeat(&path, every)).await
        }
        (Some(_), Some(_)) => bail!("--every is only for taking backups"),
        (Some(Command::List), None) => list(&archive).await,
        (Some(Command::Verify { backup }), None) => {
            let manifest = archive.verify(backup.among(&archive).await?).await?;
            cli::print(&format!("Backup {} is whole: {}.\n", manifest.id, contents(&manifest)))
        }
    }
}

/// Nothing is pruned unless the new backup has been read back.
async fn take(config: &Config, archive: &Archive) -> anyhow::Result<String> {
    mesh::production::check_key("key", config.key.expose_secret())?;
    let manifest = archive.verify(backup::take(config, archive, schema_of).await?.id).await?;
    let (id, contents) = (manifest.id, contents(&manifest));
    let pruned = archive.prune(time::now()).await;
    let pruned = pruned.with_context(|| format!("took backup {id}, but cannot prune"))?;
    Ok(format!("Took backup {id}: {contents}. Older ones removed: {pruned}.\n"))
}

/// Goes by the newest backup, so a restart neither skips one nor adds one.
async fn repeat(settings: &Path, every: Duration) -> anyhow::Result<()> {
    let turn = async || -> anyhow::Result<Duration> {
        // Afresh, since passwords are rotated.
        let config: Config = mesh::config::load(Some(settings))?;
        let archive = Archive::open(&config)?;
        let age = |newest: BackupId| (time::now() - newest.0).to_std().unwrap_or_default();
        let pause = every.saturating_sub(archive.list().await?.pop().map_or(every, age));
        if pause.is_zero() {
            tracing::info!("{}", take(&config, &archive).await?.trim_end());
        }
        Ok(pause)
    };
    loop {
        let pause = turn().await.unwrap_or_else(|error| {
            tracing::error!(error = format!("{error:#}"), "a backup failed");
            every.min(RETRY)
        });
        tokio::time::sleep(pause).await;
    }
}

async fn list(archive: &Archive) -> anyhow::Result<()> {
    for id in archive.list().await? {
        let about = match archive.manifest(id).await {
            Ok(manifest) => format!("{}, by release {}", contents(&manifest), manifest.release),
            Err(error) => format!("{error:#}"),
        };
        cli::print(&format!("{id}  {about}\n"))?;
    }
    Ok(())
}

pub fn contents(manifest: &Manifest) -> String {
    format!("{} records in {} KiB", manifest.records(), manifest.bytes().div_ceil(1024))
}
