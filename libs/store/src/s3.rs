//! S3 buckets. What is written to one is either sealed first, or encrypted by the server.

use std::{io, path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use object_store::{
    ClientOptions, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder},
    client::{
        HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    },
    path::Path,
};
use reqwest::{Method, redirect};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::Url;

const TIMEOUT: Duration = Duration::from_mins(1);
/// Whoever writes tries again later anyway.
const RETRIES: usize = 2;

/// The settings that lead to a bucket. Its methods take the `section` that they came from.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bucket {
    /// The server, without the bucket.
    url: Url,
    bucket: String,
    prefix: Option<String>,
    #[serde(default = "default_region")]
    region: String,
    access_key_id: String,
    secret_access_key: SecretString,
    /// Authorities to trust for the server's certificate, in place of the system's.
    ca_file: Option<PathBuf>,
    /// The key under which the server encrypts each object.
    kms_key_id: Option<String>,
}

fn default_region() -> String {
    "us-east-1".into()
}

impl Bucket {
    /// For objects that the caller seals. With a KMS key, the server encrypts them once more.
    pub fn open(&self, section: &str) -> anyhow::Result<AmazonS3> {
        if self.kms_key_id.is_some() {
            return self.open_encrypting(section);
        }
        let direct = Direct { client: self.client(section)?, must_encrypt: false };
        Ok(self.builder(section)?.with_http_connector(direct).build()?)
    }

    /// For objects that others must read. The server is asked to encrypt each, under the KMS key or
    /// else one of its own, and a write fails unless it answers that it has.
    pub fn open_encrypting(&self, section: &str) -> anyhow::Result<AmazonS3> {
        let builder = match &self.kms_key_id {
            Some(id) => self.builder(section)?.with_sse_kms_encryption(id),
            None => {
                self.builder(section)?.with_config("aws_server_side_encryption".parse()?, "AES256")
            }
        };
        let direct = Direct { client: self.client(section)?, must_encrypt: true };
        Ok(builder.with_http_connector(direct).build()?)
    }

    /// The folder in the bucket.
    pub fn prefix_or(&self, default: &str, section: &str) -> anyhow::Result<Path> {
        Path::parse(self.prefix.as_deref().unwrap_or(default))
            .with_context(|| format!("bad setting `{section}.prefix`"))
    }

    fn builder(&self, section: &str) -> anyhow::Result<AmazonS3Builder> {
        let Self { url, bucket, region, access_key_id, secret_access_key, .. } = self;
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
            .with_retry(RetryConfig { max_retries: RETRIES, ..RetryConfig::default() }))
    }

    fn client(&self, section: &str) -> anyhow::Result<reqwest::Client> {
        let bad_roots = || format!("bad setting `{section}.ca_file`");
        let mut client = reqwest::Client::builder()
            .timeout(TIMEOUT)
            .no_proxy()
            .redirect(redirect::Policy::none());
        if let Some(path) = &self.ca_file {
            client =
                client.tls_certs_only(mesh::outside::read_roots(path).with_context(bad_roots)?);
        } else if self.url.scheme() == "http" {
            // Loading the system's roots fails where there are none.
            client = client.tls_certs_only([]);
        }
        // object_store needs each reply's own length, which decompression would hide.
        client.no_gzip().no_deflate().build().with_context(bad_roots)
    }
}

/// Goes to the configured server and nowhere else, whereas the crate's own client would follow
/// redirects and the environment's proxy.
#[derive(Clone, Debug)]
struct Direct {
    client: reqwest::Client,
    must_encrypt: bool,
}

impl HttpConnector for Direct {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[tonic::async_trait]
impl HttpService for Direct {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let must_confirm = self.must_encrypt && request.method() == Method::PUT;
        let response = HttpService::call(&self.client, request).await?;
        let is_confirmed = response.headers().contains_key("x-amz-server-side-encryption");
        if must_confirm && response.status().is_success() && !is_confirmed {
            let cause = io::Error::other("the server did not confirm that it encrypted the object");
            return Err(HttpError::new(HttpErrorKind::Unknown, cause));
        }
        Ok(response)
    }
}
