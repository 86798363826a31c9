//! Copies the chain to S3, in objects that are never overwritten.
//!
//! Each run goes on from the bucket's newest object, so a crash at any point leaves no gap.

mod bucket;
mod segment;
mod taking_back;
mod turn;

use anyhow::Context;
use store::{Database, Transaction};

pub(super) use self::bucket::Bucket;
use self::{segment::Segment, turn::Turn};
use super::{
    Checkpoint, Damage, EVERY_TENANT, Log, PublicKey, begin, chain::Link, checkpoint::SPAN,
    head::Head, records,
};

impl Log {
    /// Exports now, and returns how many records that took.
    pub async fn export(&self) -> anyhow::Result<i64> {
        let bucket = self.bucket.as_ref().context("the settings have no [audit.export] section")?;
        let turn = Turn::take(&self.db, None).await?.context("another export is under way")?;
        self.export_in(turn, bucket).await
    }

    pub(super) async fn export_if_due(&self) -> anyhow::Result<()> {
        if let Some(bucket) = &self.bucket
            && let Some(turn) = Turn::take(&self.db, Some(self.config.export_every)).await?
        {
            let records = self.export_in(turn, bucket).await?;
            tracing::info!(records, "exported the audit log");
        }
        Ok(())
    }

    async fn export_in(&self, turn: Turn<'_>, bucket: &Bucket) -> anyhow::Result<i64> {
        let exported = self.catch_up(&turn, bucket).await;
        turn.end(exported.is_ok()).await?;
        exported
    }

    async fn catch_up(&self, turn: &Turn<'_>, bucket: &Bucket) -> anyhow::Result<i64> {
        let head = Head::read(&mut *self.db.pool().acquire().await?, self.db.sealer()).await?;
        let key = head.signer.public_key();
        let newest = match bucket.list().await?.last() {
            Some(object) => bucket.read(object, &key).await?.end(),
            None => Link::default(),
        };
        let start = self.resume(newest, &head).await?;
        self.mark_exported(start).await?;
        self.checkpoint().await?;

        let mut at = start;
        while at.seq < head.last.seq {
            turn.renew().await?;
            let segment = self.segment_after(at, &key).await?;
            bucket.create(&segment).await?;
            at = segment.end();
            self.mark_exported(at).await?;
        }
        Ok(at.seq - start.seq)
    }

    /// Where to go on from, given where the bucket ends.
    async fn resume(&self, newest: Link, head: &Head) -> anyhow::Result<Link> {
        if newest.seq < head.exported {
            tracing::warn!(newest.seq, head.exported, "the bucket lacks exported audit records");
        }
        if newest.seq < head.pruned.seq || newest == head.pruned {
            return Ok(head.pruned);
        }
        let mut tx = begin(&self.db, EVERY_TENANT).await?;
        let damage = match records::link(&mut *tx, newest.seq).await? {
            Some(ours) if ours == newest => return Ok(newest),
            None if newest.seq > head.last.seq => Damage::Truncated(head.last.seq + 1..=newest.seq),
            _ => Damage::Rewritten(head.pruned.seq + 1..=newest.seq),
        };
        Err(damage).context("the database disagrees with the export")
    }

    /// It ends at a checkpoint that is already signed, so the export vouches for nothing new.
    async fn segment_after(&self, after: Link, key: &PublicKey) -> anyhow::Result<Segment> {
        let mut tx = begin(&self.db, EVERY_TENANT).await?;
        let checkpoint: Option<Checkpoint> = sqlx::query_as(
            "SELECT * FROM audit_checkpoints WHERE seq > $1 AND seq <= $1 + $2
             ORDER BY seq DESC LIMIT 1",
        )
        .bind(after.seq)
        .bind(SPAN)
        .fetch_optional(&mut *tx)
        .await?;
        let checkpoint = checkpoint.ok_or(Damage::Checkpoint((after.seq / SPAN + 1) * SPAN))?;
        let records = records::between(&mut *tx, after.seq, checkpoint.link.seq).await?;
        Ok(Segment::new(after, records, checkpoint, key)?)
    }

    /// Lets retention go that far.
    async fn mark_exported(&self, link: Link) -> store::Result<()> {
        let (mut tx, mut head) = Head::lock(&self.db).await?;
        head.exported = link.seq;
        head.save(&mut tx).await?;
        tx.commit().await
    }
}
