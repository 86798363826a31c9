//! `gpuaas audit`.

use std::{
    io::{Write, stdout},
    ops::RangeInclusive,
    path::PathBuf,
};

use anyhow::Context;
use orbiter_auth::{
    audit::{self, Checkpoint, Damage, Evidence, Log, PublicKey, Settings, Summary},
    store::Store,
};

const NO_DATABASE: &str = "the settings have no [database] section";

#[derive(clap::Subcommand)]
#[command(after_help = cli::examples![
    "audit list --from 2h --kind denial",
    "audit list -t acme --action Allocate -o csv",
])]
pub enum Command {
    #[command(flatten)]
    Client(Box<cli::AuditCommand>),
    #[command(flatten)]
    Stored(Box<Stored>),
}

// These read the database and the bucket themselves, so that they need not trust the service.
#[derive(clap::Subcommand)]
pub enum Stored {
    /// Look for altered, removed and truncated records. Changes nothing.
    Verify(Verify),
    /// Export the records that the S3 bucket lacks, without waiting for the schedule.
    Export(Source),
}

#[derive(clap::Args)]
pub struct Source {
    /// orbiter-auth's TOML file. Variables such as GPUAAS__DATABASE__URL override it.
    #[arg(long, short, env = "GPUAAS_CONFIG")]
    config: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Verify {
    #[command(flatten)]
    source: Source,
    /// A checkpoint from an earlier run, which the log must still hold. Repeat it for more.
    #[arg(long = "checkpoint", value_name = "CHECKPOINT")]
    checkpoints: Vec<Checkpoint>,
    /// The public key from an earlier run, which must still be the log's.
    #[arg(long, value_name = "KEY")]
    public_key: Option<PublicKey>,
    /// Check only the database.
    #[arg(long)]
    skip_export: bool,
    /// Check only the export, which needs neither the database nor its sealing key.
    #[arg(long, requires = "public_key", conflicts_with_all = ["skip_export", "checkpoints"])]
    export_only: bool,
}

pub async fn run(command: Stored) -> anyhow::Result<()> {
    let done = match command {
        Stored::Verify(options) => verify(options).await,
        Stored::Export(source) => export(source).await,
    };
    match done {
        Ok(report) => Ok(writeln!(stdout(), "{report}")?),
        Err(error) if error.is::<Damage>() => Err(error.context("the audit log is damaged")),
        Err(error) => Err(error),
    }
}

async fn verify(options: Verify) -> anyhow::Result<String> {
    let Verify { source, checkpoints, public_key, skip_export, export_only } = options;
    let mut settings: Settings = mesh::config::load(source.config.as_deref())?;
    if let Some(key) = public_key.filter(|_| export_only) {
        let records = audit::verify_export(&settings.audit, &key).await?;
        return Ok(format!("The export is whole: {}.", name(&records)));
    }
    if skip_export {
        settings.audit.export = None;
    }
    let (database, evidence) =
        (settings.database.context(NO_DATABASE)?, Evidence { public_key, checkpoints });
    Ok(describe(&audit::verify(&database, &settings.audit, &evidence).await?))
}

async fn export(source: Source) -> anyhow::Result<String> {
    let settings: Settings = mesh::config::load(source.config.as_deref())?;
    let store = Store::open(&settings.database.context(NO_DATABASE)?).await?;
    let records = Log::open(store.db(), settings.audit).await?.export().await?;
    Ok(format!("The export is up to date. Records added: {records}."))
}

fn describe(summary: &Summary) -> String {
    let Summary { public_key, records, erased, exported, outdated, checkpoint } = summary;
    let mut lines = vec![
        format!("The audit log is whole: {}.", name(records)),
        format!("Pruned:     {}", name(&(1..=records.start() - 1))),
        format!("Erased:     the personal details in {erased} of them"),
        format!("Export:     {}", exported.as_ref().map_or("not checked".to_owned(), name)),
        format!("Public key: {public_key}"),
        format!("Checkpoint: {checkpoint}"),
        "Keep the checkpoint elsewhere, and pass it to the next run with --checkpoint.".to_owned(),
    ];
    if *outdated > 0 {
        lines.push(format!("Given checkpoints that were pruned, and so not compared: {outdated}."));
    }
    lines.join("\n")
}

fn name(records: &RangeInclusive<i64>) -> String {
    if records.is_empty() {
        return "no records".to_owned();
    }
    format!("records {} to {}", records.start(), records.end())
}
