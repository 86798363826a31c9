//! Removes what is older than the settings allow.

use domain::time::Time;
use store::Transaction;

use super::{Log, before, head::Head, records};

/// How many records one transaction removes, during which other writers wait.
const CHUNK: i64 = 1024;

impl Log {
    /// Erases strangers' details and prunes records, as far as they have expired by `now`.
    pub async fn apply_retention(&self, now: Time) -> anyhow::Result<()> {
        let (mut tx, _) = Head::lock(&self.db).await?;
        let day = before(now, self.config.stranger_retention).date_naive();
        self.erase_strangers(&mut tx, day).await?;
        tx.commit().await?;

        if let Some(retention) = self.config.retention {
            while self.prune(before(now, retention)).await? {}
        }
        Ok(())
    }

    /// Removes some of the oldest records, and says whether there were any to remove.
    async fn prune(&self, recorded_before: Time) -> anyhow::Result<bool> {
        let (mut tx, mut head) = Head::lock(&self.db).await?;
        let limit = if self.bucket.is_some() { head.exported } else { head.last.seq };
        let start = head.pruned;
        let oldest = records::between(&mut *tx, start.seq, limit.min(start.seq + CHUNK)).await?;

        // Only a prefix can go, so the first record that must stay keeps all that follow it.
        let expired = oldest.iter().take_while(|record| {
            record.recorded_at < recorded_before
                && !self.config.legal_hold.covers(&record.entry.tenant_id)
        });
        for record in expired {
            // Otherwise a record could be backdated, and we would sign for its removal.
            head.pruned.follow(record)?;
        }
        if head.pruned == start {
            return Ok(false);
        }

        head.save(&mut tx).await?;
        sqlx::query(
            "WITH checkpoints AS (DELETE FROM audit_checkpoints WHERE seq <= $1)
             DELETE FROM audit_records WHERE seq <= $1",
        )
        .bind(head.pruned.seq)
        .execute(&mut *tx)
        .await?;
        tx.commit().await?;
        tracing::info!(through = head.pruned.seq, "pruned audit records");
        Ok(true)
    }
}
