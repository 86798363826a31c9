//! The S3 bucket.

use anyhow::{Context, ensure};
use futures::TryStreamExt;
use object_store::{
    ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutPayload, aws::AmazonS3, path::Path,
};

use super::Segment;
use crate::audit::{Damage, PublicKey};

/// Above a full segment of the largest records.
const MAX_OBJECT_BYTES: u64 = 256 << 20;
/// An empty object, which shows what the server does with one before it is given any record.
const TRIAL: &str = "encryption-check";

#[derive(Clone)]
pub struct Bucket {
    s3: AmazonS3,
    prefix: Path,
}

impl Bucket {
    pub fn new(settings: &store::s3::Bucket) -> anyhow::Result<Self> {
        let section = "audit.export";
        Ok(Self {
            s3: settings.open_encrypting(section)?,
            prefix: settings.prefix_or("audit", section)?,
        })
    }

    /// The export's objects, oldest first.
    pub async fn list(&self) -> anyhow::Result<Vec<ObjectMeta>> {
        let listed = self.s3.list(Some(&self.prefix)).try_collect().await;
        let mut objects: Vec<_> = listed.context("cannot list the bucket")?;
        objects.retain(|object| self.is_ours(&object.location));
        objects.sort_by(|a, b| a.location.cmp(&b.location));
        Ok(objects)
    }

    pub async fn read(&self, object: &ObjectMeta, key: &PublicKey) -> anyhow::Result<Segment> {
        let read = async {
            ensure!(object.size <= MAX_OBJECT_BYTES, Damage::Object);
            let text = self.s3.get(&object.location).await?.bytes().await?;
            let segment = Segment::decode(&text, key)?;
            ensure!(self.path(&segment.name()) == object.location, Damage::Object);
            Ok(segment)
        };
        read.await.with_context(|| format!("in the exported object {}", object.location))
    }

    /// Fails if the object exists, so a replica that lost its turn cannot undo another's work.
    pub async fn create(&self, segment: &Segment) -> anyhow::Result<()> {
        let trial = self.s3.put(&self.path(TRIAL), PutPayload::new()).await;
        trial.context("cannot write an encrypted object to the bucket")?;
        let path = self.path(&segment.name());
        let put = self.s3.put_opts(&path, segment.encode()?.into(), PutMode::Create.into()).await;
        put.map(drop).with_context(|| format!("cannot write {path} to the bucket"))
    }

    fn path(&self, name: &str) -> Path {
        self.prefix.clone().join(name)
    }

    fn is_ours(&self, path: &Path) -> bool {
        let name = path.filename().unwrap_or_default();
        let number = name.strip_suffix(".jsonl").and_then(|stem| stem.parse::<u64>().ok());
        number.is_some() && self.path(name) == *path
    }
}
