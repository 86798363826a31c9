//! Where backups are kept. Each object is compressed, and then sealed under its own name, so none
//! can stand in for another.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, anyhow, bail, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use chrono::{Months, TimeDelta};
use domain::time::Time;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStore, ObjectStoreExt, local::LocalFileSystem, path::Path};
use store::Sealer;

use crate::{
    BackupId, Config, Manifest,
    manifest::{Part, Table},
};

const MANIFEST: &str = "manifest";
/// The manifest's first line is in the clear: this, and the fingerprint of the key.
const FORMAT: &str = "gpuaas backup 1";
/// Before compression. It bounds the memory that a backup or a restore takes.
const PART_BYTES: usize = 8 << 20;
/// A backup that has had no manifest for this long is no longer being taken.
const ABANDONED_AFTER: TimeDelta = TimeDelta::days(1);

pub struct Archive {
    store: Arc<dyn ObjectStore>,
    prefix: Path,
    sealer: Sealer,
    keep: Months,
}

/// Cuts one table into parts as its rows come.
pub(crate) struct TableWriter<'a> {
    archive: &'a Archive,
    id: BackupId,
    stem: String,
    pending: Vec<u8>,
    table: Table,
}

impl Archive {
    pub fn open(config: &Config) -> anyhow::Result<Self> {
        config.validate()?;
        let sealer = Sealer::from_keys("", &config.key, &config.old_keys)
            .map_err(|_| anyhow!("bad setting `key` or `old_keys`: expected 32 bytes in base64"))?;
        let (store, prefix): (Arc<dyn ObjectStore>, _) = match (&config.bucket, &config.dir) {
            (Some(bucket), None) => {
                (Arc::new(bucket.open("bucket")?), bucket.prefix_or("backups", "bucket")?)
            }
            (None, Some(dir)) => {
                let dir = LocalFileSystem::new_with_prefix(dir).context("bad setting `dir`")?;
                (Arc::new(dir.with_automatic_cleanup(true)), Path::default())
            }
            _ => bail!("bad settings: expected either [bucket] or `dir`"),
        };
        Ok(Self { store, prefix, sealer, keep: Months::new(config.keep_months) })
    }

    /// The finished ones, oldest first.
    pub async fn list(&self) -> anyhow::Result<Vec<BackupId>> {
        let objects = self.objects().await?.into_iter();
        let finished = objects.filter(|(_, path)| path.filename() == Some(MANIFEST));
        Ok(finished.map(|(id, _)| id).collect::<BTreeSet<_>>().into_iter().collect())
    }

    pub async fn manifest(&self, id: BackupId) -> anyhow::Result<Manifest> {
        let object = self.get(id, MANIFEST).await?;
        let object = object.with_context(|| format!("there is no finished backup {id}"))?;
        let damaged = || damage(id, MANIFEST, "has been altered");
        let (first_line, sealed) = first_line(&object).ok_or_else(damaged)?;
        let (format, key) = first_line.rsplit_once(' ').ok_or_else(damaged)?;
        ensure!(format == FORMAT, "backup {id} is damaged, or from a later release than this one");
        ensure!(
            self.sealer.has_key(key),
            "wrong key: backup {id} needs the one with the fingerprint {key}, and `key` has {}",
            self.sealer.fingerprint()
        );
        let text = self.unpack(id, MANIFEST, sealed).ok_or_else(damaged)?;
        serde_json::from_slice(&text).with_context(|| format!("cannot read the manifest of {id}"))
    }

    /// Reads every byte of it.
    pub async fn verify(&self, id: BackupId) -> anyhow::Result<Manifest> {
        let manifest = self.manifest(id).await?;
        for part in manifest.parts() {
            self.read(id, part).await?;
        }
        Ok(manifest)
    }

    /// Removes what is past its time, and returns how many backups that was. The newest always stays.
    pub async fn prune(&self, now: Time) -> anyhow::Result<usize> {
        let (mut objects, finished) = (self.objects().await?, self.list().await?);
        objects.retain(|(id, _)| match finished.contains(id) {
            true => Some(id) != finished.last() && id.0 < now - self.keep,
            false => id.0 < now - ABANDONED_AFTER,
        });
        // So that no backup is listed that has lost a part.
        objects.sort_by_key(|(_, path)| path.filename() != Some(MANIFEST));
        for (_, path) in &objects {
            self.store.delete(path).await.with_context(|| format!("cannot remove {path}"))?;
        }
        Ok(BTreeSet::from_iter(objects.iter().map(|(id, _)| id)).len())
    }

    /// `stem` begins the names of its parts.
    pub(crate) fn write(&self, id: BackupId, stem: String, name: &str) -> TableWriter<'_> {
        let table = Table { name: name.into(), columns: String::new(), rows: 0, parts: Vec::new() };
        TableWriter { archive: self, id, stem, pending: Vec::new(), table }
    }

    pub(crate) async fn finish(&self, manifest: &Manifest) -> anyhow::Result<()> {
        let first_line = format!("{FORMAT} {}\n", self.sealer.fingerprint()).into_bytes();
        let sealed = self.pack(manifest.id, MANIFEST, &serde_json::to_vec(manifest)?)?;
        self.put(manifest.id, MANIFEST, [first_line, sealed].concat()).await
    }

    pub(crate) fn parts_of<'a>(
        &'a self,
        id: BackupId,
        table: &'a Table,
    ) -> impl futures::Stream<Item = anyhow::Result<Vec<u8>>> + Unpin + 'a {
        Box::pin(stream::iter(&table.parts).then(move |part| self.read(id, part)))
    }

    async fn read(
        &self,
        id: BackupId,
        Part { name, sha256, .. }: &Part,
    ) -> anyhow::Result<Vec<u8>> {
        let object = self.get(id, name).await?.ok_or_else(|| damage(id, name, "is missing"))?;
        ensure!(checksum(&object) == *sha256, damage(id, name, "does not match its checksum"));
        self.unpack(id, name, &object).ok_or_else(|| damage(id, name, "cannot be opened"))
    }

    fn pack(&self, id: BackupId, name: &str, bytes: &[u8]) -> anyhow::Result<Vec<u8>> {
        let compressed = zstd::encode_all(bytes, zstd::DEFAULT_COMPRESSION_LEVEL)?;
        Ok(self.sealer.seal_bytes(&format!("{id}/{name}"), &compressed)?)
    }

    fn unpack(&self, id: BackupId, name: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        zstd::decode_all(&*self.sealer.open_bytes(&format!("{id}/{name}"), sealed)?).ok()
    }

    async fn put(&self, id: BackupId, name: &str, object: Vec<u8>) -> anyhow::Result<()> {
        let path = self.path(id, name);
        let put = self.store.put(&path, object.into()).await;
        put.map(drop).with_context(|| format!("cannot write {path}"))
    }

    async fn get(&self, id: BackupId, name: &str) -> anyhow::Result<Option<Vec<u8>>> {
        let path = self.path(id, name);
        match async { self.store.get(&path).await?.bytes().await }.await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            read => Ok(Some(read.with_context(|| format!("cannot read {path}"))?.into())),
        }
    }

    /// Whatever else lies under the prefix is not ours.
    async fn objects(&self) -> anyhow::Result<Vec<(BackupId, Path)>> {
        let listed = self.store.list(Some(&self.prefix)).try_collect::<Vec<_>>().await;
        let ours = |path: Path| {
            let id = path.prefix_match(&self.prefix)?.next()?.as_ref().parse().ok()?;
            (self.path(id, path.filename()?) == path).then_some((id, path))
        };
        let listed = listed.context("cannot list the backups")?;
        Ok(listed.into_iter().filter_map(|object| ours(object.location)).collect())
    }

    fn path(&self, id: BackupId, name: &str) -> Path {
        self.prefix.clone().join(id.to_string()).join(name)
    }
}

impl TableWriter<'_> {
    /// A part ends only between two calls.
    pub async fn push(&mut self, bytes: &[u8], rows: u64) -> anyhow::Result<()> {
        self.pending.extend_from_slice(bytes);
        self.table.rows += rows;
        if self.pending.len() >= PART_BYTES { self.flush().await } else { Ok(()) }
    }

    pub async fn finish(mut self) -> anyhow::Result<Table> {
        if !self.pending.is_empty() {
            self.flush().await?;
        }
        Ok(self.table)
    }

    async fn flush(&mut self) -> anyhow::Result<()> {
        let name = format!("{}.{}", self.stem, self.table.parts.len());
        let object = self.archive.pack(self.id, &name, &std::mem::take(&mut self.pending))?;
        let (bytes, sha256) = (object.len() as u64, checksum(&object));
        self.archive.put(self.id, &name, object).await?;
        self.table.parts.push(Part { name, bytes, sha256 });
        Ok(())
    }
}

fn first_line(object: &[u8]) -> Option<(&str, &[u8])> {
    let (line, rest) = object.split_at(object.iter().position(|&byte| byte == b'\n')?);
    Some((str::from_utf8(line).ok()?, &rest[1..]))
}

fn checksum(object: &[u8]) -> String {
    hex::encode(digest(&SHA256, object))
}

fn damage(id: BackupId, name: &str, what: &str) -> anyhow::Error {
    anyhow!("backup {id} is damaged: {name} {what}")
}
