//! The keeper of the audit log. `docs/audit.md` says what it promises, and what it does not.
//!
//! Each record's hash covers the one before it, and a signed head says where that chain begins and
//! ends. Every writer locks the head, checks it, and signs it anew in the same transaction.

mod chain;
mod checkpoint;
mod config;
mod damage;
mod entry;
mod export;
mod head;
mod intake;
mod personal;
mod query;
mod records;
mod retention;
mod signing;
mod verify;

use std::{sync::Arc, time::Duration};

use domain::time::{self, Time};
use sqlx::PgConnection;
use store::{Batcher, Database, Pace, Postgres, postgres::Tx};

pub use self::{
    checkpoint::Checkpoint,
    config::{Config, Settings},
    damage::Damage,
    signing::PublicKey,
    verify::{Evidence, Summary, verify, verify_export},
};
use self::{export::Bucket, head::Head, intake::Intake};

/// Stands for every tenant in the setting that row-level security reads.
const EVERY_TENANT: &str = "*";
const RETENTION_ROUND: Duration = Duration::from_mins(10);
/// How soon a replica notices that an export is due, or has failed.
const EXPORT_ROUND: Duration = Duration::from_mins(1);

#[derive(Clone)]
pub struct Log {
    db: Postgres,
    config: Arc<Config>,
    intake: Batcher<Intake>,
    bucket: Option<Bucket>,
}

impl Log {
    /// Opens a damaged log too, so that damage does not keep everyone from logging in.
    pub async fn open(db: &Postgres, config: Config) -> anyhow::Result<Self> {
        config.validate()?;
        let bucket = config.export.as_ref().map(Bucket::new).transpose()?;
        Head::found(db).await?;
        let intake = Batcher::start(Pace::Unhurried, Intake(db.clone()));
        Ok(Self { db: db.clone(), config: Arc::new(config), intake, bucket })
    }

    /// Does the log's chores for ever. Each has its own loop, so that none delays another.
    pub async fn maintain(self) -> anyhow::Result<()> {
        let Config { pending_timeout, checkpoint_every, export_every, .. } = &*self.config;
        let export_round = EXPORT_ROUND.min(*export_every);
        tokio::join!(
            repeat("record overdue entries", *pending_timeout / 4, || {
                self.record_overdue(time::now())
            }),
            repeat("sign a checkpoint", *checkpoint_every, || self.checkpoint()),
            repeat("export", export_round, || self.export_if_due()),
            repeat("apply retention", RETENTION_ROUND, || self.apply_retention(time::now())),
        );
        Ok(())
    }
}

async fn repeat<F>(chore: &'static str, pause: Duration, work: impl Fn() -> F)
where
    F: Future<Output = anyhow::Result<()>>,
{
    loop {
        if let Err(error) = work().await {
            tracing::error!(chore, error = format!("{error:#}"), "an audit chore failed");
            metrics::counter!("gpuaas_audit_chores_failed_total", "chore" => chore).increment(1);
        }
        tokio::time::sleep(pause).await;
    }
}

/// A transaction that sees one tenant's rows, or those of [`EVERY_TENANT`].
async fn begin(db: &Postgres, wall: &str) -> store::Result<Tx> {
    let mut tx = db.begin().await?;
    set_wall(&mut tx, wall).await?;
    Ok(tx)
}

async fn set_wall(tx: &mut PgConnection, wall: &str) -> sqlx::Result<()> {
    let query = sqlx::query("SELECT set_config('gpuaas.tenant', $1, true)");
    query.bind(wall).execute(tx).await.map(drop)
}

/// The time that long before `now`, or 1970 if that is later.
fn before(now: Time, span: Duration) -> Time {
    let span = chrono::TimeDelta::from_std(span).ok();
    span.and_then(|span| now.checked_sub_signed(span)).unwrap_or_default().max(Time::UNIX_EPOCH)
}
