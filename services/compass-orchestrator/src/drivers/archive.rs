//! Where snapshots are kept: a line for each chunk, sealed under its place in the file.

use std::sync::Arc;

use agent::cluster::SNAPSHOT_CHUNK;
use anyhow::{Context, bail};
use aws_lc_rs::digest::{self, SHA256};
use domain::{Error, Result};
use futures::{Stream, TryStreamExt, stream};
use object_store::{
    ObjectStore, ObjectStoreExt, WriteMultipart, local::LocalFileSystem, path::Path,
    prefix::PrefixStore,
};
use store::{Database, Mongo, Sealer};
use tokio::io::AsyncBufReadExt;
use tokio_util::io::StreamReader;

use crate::{config::SnapshotsConfig, model::Snapshot};

/// etcd's own limit. The node decides how much it sends.
const LARGEST: u64 = 8 << 30;

pub struct Archive(Arc<dyn ObjectStore>);

impl Archive {
    pub fn open(config: &SnapshotsConfig) -> anyhow::Result<Self> {
        Ok(Self(match (&config.s3, &config.dir) {
            (Some(bucket), None) => {
                let prefix = bucket.prefix_or("", "snapshots.s3")?;
                Arc::new(PrefixStore::new(bucket.open("snapshots.s3")?, prefix))
            }
            (None, Some(dir)) => {
                let open = || {
                    anyhow::Ok(
                        std::fs::create_dir_all(dir)
                            .map(|()| LocalFileSystem::new_with_prefix(dir))??,
                    )
                };
                Arc::new(open().context("bad setting `snapshots.dir`")?)
            }
            _ => bail!("bad setting `snapshots`: needs either `s3` or `dir`"),
        }))
    }

    /// Stores what `chunk_at` gives for each offset, and fills in the snapshot's size and digest.
    pub async fn write<F>(
        &self,
        sealer: &Sealer,
        snapshot: &mut Snapshot,
        chunk_at: impl Fn(u64) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<Vec<u8>>>,
    {
        let mut upload =
            WriteMultipart::new(self.0.put_multipart(&path(snapshot)).await.map_err(silent)?);
        let copy = async {
            let mut sha256 = digest::Context::new(&SHA256);
            loop {
                let (offset, chunk) = (snapshot.bytes, chunk_at(snapshot.bytes).await?);
                snapshot.bytes += chunk.len() as u64;
                if chunk.len() > SNAPSHOT_CHUNK || snapshot.bytes > LARGEST {
                    return Err(Error::conflict("the snapshot is larger than etcd allows"));
                }
                sha256.update(&chunk);
                let sealed = sealer.seal(&place(snapshot, offset), &chunk)?;
                upload.wait_for_capacity(2).await.map_err(silent)?;
                upload.write(format!("{}\n", serde_json::json!(sealed)).as_bytes());
                if chunk.len() < SNAPSHOT_CHUNK {
                    snapshot.sha256 = hex::encode(sha256.finish());
                    return Ok(());
                }
            }
        };
        match copy.await {
            Ok(()) => upload.finish().await.map(drop).map_err(silent),
            Err(error) => {
                let _ = upload.abort().await;
                Err(error)
            }
        }
    }

    /// Ends in an error unless every chunk is there, up to the short one that is the last.
    pub async fn read(
        &self,
        db: Mongo,
        snapshot: Snapshot,
    ) -> Result<impl Stream<Item = Result<Vec<u8>>> + use<>> {
        let object = self.0.get(&path(&snapshot)).await.map_err(silent)?;
        let lines = StreamReader::new(object.into_stream().map_err(std::io::Error::other)).lines();
        Ok(stream::try_unfold(
            (lines, db, snapshot, Some(0)),
            async |(mut lines, db, snapshot, offset)| {
                let Some(offset) = offset else { return Ok(None) };
                let line = lines.next_line().await.map_err(silent)?.unwrap_or_default();
                let opened = serde_json::from_str(&line)
                    .ok()
                    .map(|it| db.sealer().open(&place(&snapshot, offset), &it));
                let damaged = || {
                    Error::conflict("the snapshot is damaged, or sealed under a key that is gone")
                };
                let chunk = opened.and_then(Result::ok).ok_or_else(damaged)?;
                let next =
                    (chunk.len() == SNAPSHOT_CHUNK).then_some(offset + SNAPSHOT_CHUNK as u64);
                Ok(Some((chunk, (lines, db, snapshot, next))))
            },
        ))
    }
}

fn path(Snapshot { tenant_id, cluster_id, id, .. }: &Snapshot) -> Path {
    Path::from(format!("etcd/{tenant_id}/{cluster_id}/{id}.sealed"))
}

fn place(snapshot: &Snapshot, offset: u64) -> String {
    format!("{}/{}/{offset}", snapshot.cluster_id, snapshot.id)
}

fn silent(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::unavailable("the snapshots' bucket is not answering, or refuses us").caused_by(cause)
}
