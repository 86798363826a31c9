//! A real MinIO with one bucket.

use std::fs;

use devstack::{Process, Supervisor, ports};
use object_store::{
    ClientOptions, ObjectStoreExt,
    aws::{AmazonS3, AmazonS3Builder},
    client::{HttpClient, HttpConnector},
};
use secrecy::ExposeSecret;
use tempfile::TempDir;

use crate::tools;

pub const KMS_KEY: &str = "tests";
const USER: &str = "auditor";
const PASSWORD: &str = "a-password-for-tests";

pub struct Minio {
    pub s3: AmazonS3,
    supervisor: Supervisor,
    bucket: &'static str,
    port: ports::Port,
    dir: TempDir,
}

#[derive(Debug)]
struct Direct(reqwest::Client);

impl HttpConnector for Direct {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().no_gzip().tls_certs_only([]).build().unwrap()
}

impl Minio {
    /// It does not run yet.
    pub fn new(bucket: &'static str) -> Self {
        let (dir, port) = (TempDir::new().unwrap(), ports::pick().unwrap());
        let s3 = AmazonS3Builder::new()
            .with_endpoint(format!("http://127.0.0.1:{}", port.number()))
            .with_bucket_name(bucket)
            .with_access_key_id(USER)
            .with_secret_access_key(PASSWORD)
            .with_http_connector(Direct(client()));
        Self { s3: s3.build().unwrap(), supervisor: Supervisor::new(), bucket, port, dir }
    }

    /// With the KMS key [`KMS_KEY`], under which it encrypts an object when it is asked to.
    pub async fn start(&mut self) {
        let key = store::Sealer::generate_key().unwrap();
        self.start_with(Some(format!("{KMS_KEY}:{}", key.expose_secret()))).await;
    }

    pub async fn start_with(&mut self, kms: Option<String>) {
        let (dir, address) = (self.dir.path(), format!("127.0.0.1:{}", self.port.number()));
        // A folder on its drive is a bucket.
        fs::create_dir_all(dir.join("drive").join(self.bucket)).unwrap();
        let minio = Process::new("minio", tools::path("minio"), dir.join("minio.log"))
            .args(["server", "drive", "--certs-dir", "certs", "--address", &address])
            .current_dir(dir)
            .env("HOME", dir)
            .env("MINIO_ROOT_USER", USER)
            .env("MINIO_ROOT_PASSWORD", PASSWORD)
            .env("MINIO_UPDATE", "off")
            .env("MINIO_BROWSER", "off")
            .env("MINIO_CALLHOME_ENABLE", "off");
        let minio = kms.into_iter().fold(minio, |it, key| it.env("MINIO_KMS_SECRET_KEY", key));
        self.supervisor.start([minio]).await.unwrap();
        let health = format!("http://{address}/minio/health/cluster");
        let probe = || async { Ok(client().get(&health).send().await?.error_for_status()?) };
        self.supervisor.ready("minio", probe).await.unwrap();
    }

    /// The lines of a service's table for it.
    pub fn settings(&self) -> String {
        let (port, bucket) = (self.port.number(), self.bucket);
        format!(
            "url = 'http://127.0.0.1:{port}'\nbucket = '{bucket}'\naccess_key_id = '{USER}'\nsecret_access_key = '{PASSWORD}'"
        )
    }

    /// Whether the text is in any file on its drive.
    pub fn drive_shows(&self, text: &str) -> bool {
        let mut grep = std::process::Command::new("grep");
        let found = grep.args(["-rqF", text]).arg(self.dir.path().join("drive").join(self.bucket));
        found.status().unwrap().success()
    }

    pub async fn read(&self, path: &str) -> String {
        String::from_utf8(self.s3.get(&path.into()).await.unwrap().bytes().await.unwrap().into())
            .unwrap()
    }
}
