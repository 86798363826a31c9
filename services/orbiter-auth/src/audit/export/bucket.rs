//! The S3 bucket.

use std::time::Duration;

use anyhow::{Context, ensure};
use futures::TryStreamExt;
use object_store::{
    ClientOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder},
    client::{HttpClient, HttpConnector},
    path::Path,
};
use reqwest::{Certificate, redirect};
use secrecy::ExposeSecret;

use super::Segment;
use crate::audit::{Damage, PublicKey, config::Export};

const TIMEOUT: Duration = Duration::from_mins(1);
/// The next round tries again anyway.
const RETRIES: usize = 2;
/// Above a full segment of the largest records.
const MAX_OBJECT_BYTES: u64 = 256 << 20;

#[derive(Clone)]
pub struct Bucket {
    s3: AmazonS3,
    prefix: Path,
}

impl Bucket {
    pub fn new(settings: &Export) -> anyhow::Result<Self> {
        let Export { url, bucket, prefix, region, access_key_id, secret_access_key, .. } = settings;
        let plain = !url.authority().contains('@') && url.query().or(url.fragment()).is_none();
        ensure!(
            matches!(url.scheme(), "http" | "https") && plain,
            "{}: expected an http(s) URL without credentials or a query",
            bad("url")
        );
        // These go into URLs and headers as they are.
        for (key, text) in
            [("bucket", bucket), ("region", region), ("access_key_id", access_key_id)]
        {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.@+".contains(c);
            ensure!(
                text.starts_with(char::is_alphanumeric) && text.chars().all(is_plain),
                "{}: expected a letter or digit, then more of them or any of \"-_.@+\"",
                bad(key)
            );
        }
        let secret_access_key = secret_access_key.expose_secret();
        ensure!(!secret_access_key.is_empty(), "{}: must not be empty", bad("secret_access_key"));

        // This builder reads no variables, and with both keys it asks nobody for credentials.
        let s3 = AmazonS3Builder::new()
            .with_endpoint(url.as_str())
            .with_bucket_name(bucket)
            .with_region(region)
            .with_access_key_id(access_key_id)
            .with_secret_access_key(secret_access_key)
            .with_retry(RetryConfig { max_retries: RETRIES, ..RetryConfig::default() })
            .with_http_connector(Direct::new(settings).with_context(|| bad("ca_file"))?)
            .build()?;
        Ok(Self { s3, prefix: Path::parse(prefix).with_context(|| bad("prefix"))? })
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

fn bad(key: &str) -> String {
    format!("bad setting `audit.export.{key}`")
}

/// Goes to the configured server and nowhere else, whereas the crate's own client would follow
/// redirects and the environment's proxy.
#[derive(Debug)]
struct Direct(reqwest::Client);

impl Direct {
    fn new(settings: &Export) -> anyhow::Result<Self> {
        let mut client = reqwest::Client::builder()
            .timeout(TIMEOUT)
            .no_proxy()
            .redirect(redirect::Policy::none());
        if let Some(path) = &settings.ca_file {
            let roots = Certificate::from_pem_bundle(&std::fs::read(path)?)?;
            ensure!(!roots.is_empty(), "{} holds no certificate", path.display());
            client = client.tls_certs_only(roots);
        } else if settings.url.scheme() == "http" {
            // Loading the system's roots fails where there are none.
            client = client.tls_certs_only([]);
        }
        // object_store needs each reply's own length, which decompression would hide.
        Ok(Self(client.no_gzip().no_deflate().build()?))
    }
}

impl HttpConnector for Direct {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}
