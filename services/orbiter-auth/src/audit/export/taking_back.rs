//! After a restore the export reaches further than the database. The chain goes on from its end,
//! or the two would disagree for good.

use store::{Database, Transaction};

use crate::audit::{Log, head::Head, personal, records};

impl Log {
    /// How many records the export has beyond the last one here.
    pub async fn behind_export(&self) -> anyhow::Result<i64> {
        let Some(bucket) = &self.bucket else { return Ok(0) };
        let Some(newest) = bucket.list().await?.pop() else { return Ok(0) };
        let head = Head::read(&mut *self.db.pool().acquire().await?, self.db.sealer()).await?;
        let end = bucket.read(&newest, &head.signer.public_key()).await?.end();
        Ok((end.seq - head.last.seq).max(0))
    }

    pub async fn take_back_export(&self) -> anyhow::Result<()> {
        let Some(bucket) = &self.bucket else { return Ok(()) };
        let head = Head::read(&mut *self.db.pool().acquire().await?, self.db.sealer()).await?;
        let (key, objects) = (head.signer.public_key(), bucket.list().await?);
        let mut first = objects.len();
        for object in objects.iter().rev() {
            if bucket.read(object, &key).await?.end().seq <= head.last.seq {
                break;
            }
            first -= 1;
        }
        for object in &objects[first..] {
            let (mut later, checkpoint) = bucket.read(object, &key).await?.into_parts();
            let (mut tx, mut head) = Head::lock(&self.db).await?;
            later.retain(|record| record.seq > head.last.seq);
            personal::erase_lost_keys(&mut tx, self.db.sealer(), &later).await?;
            records::rejoin(&mut tx, &mut head, &later, &checkpoint).await?;
            tx.commit().await?;
        }
        Ok(())
    }
}
