//! S3 buckets.

use std::{path::Path, time::Duration};

use anyhow::{Context, ensure};
use object_store::{
    ClientOptions, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder},
    client::{HttpClient, HttpConnector},
};
use reqwest::redirect;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

const TIMEOUT: Duration = Duration::from_mins(1);
/// Whoever writes tries again later anyway.
const RETRIES: usize = 2;

/// The settings that lead to a bucket, by their keys.
pub struct Bucket<'a> {
    pub url: &'a Url,
    pub bucket: &'a str,
    pub region: &'a str,
    pub access_key_id: &'a str,
    pub secret_access_key: &'a SecretString,
    pub ca_file: Option<&'a Path>,
}

impl Bucket<'_> {
    /// `section` is where the settings came from.
    pub fn open(&self, section: &str) -> anyhow::Result<AmazonS3> {
        let &Self { url, bucket, region, access_key_id, secret_access_key, .. } = self;
        let bad = |key| format!("bad setting `{section}.{key}`");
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
        Ok(AmazonS3Builder::new()
            .with_endpoint(url.as_str())
            .with_bucket_name(bucket)
            .with_region(region)
            .with_access_key_id(access_key_id)
            .with_secret_access_key(secret_access_key)
            .with_retry(RetryConfig { max_retries: RETRIES, ..RetryConfig::default() })
            .with_http_connector(self.connector().with_context(|| bad("ca_file"))?)
            .build()?)
    }

    fn connector(&self) -> anyhow::Result<Direct> {
        let mut client = reqwest::Client::builder()
            .timeout(TIMEOUT)
            .no_proxy()
            .redirect(redirect::Policy::none());
        if let Some(path) = self.ca_file {
            client = client.tls_certs_only(mesh::outside::read_roots(path)?);
        } else if self.url.scheme() == "http" {
            // Loading the system's roots fails where there are none.
            client = client.tls_certs_only([]);
        }
        // object_store needs each reply's own length, which decompression would hide.
        Ok(Direct(client.no_gzip().no_deflate().build()?))
    }
}

/// Goes to the configured server and nowhere else, whereas the crate's own client would follow
/// redirects and the environment's proxy.
#[derive(Debug)]
struct Direct(reqwest::Client);

impl HttpConnector for Direct {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}
