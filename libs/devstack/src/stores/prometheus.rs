//! Prometheus, which holds the machines' time series.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{self, Path};

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Server;
use crate::{Capacity, Process, Store, Supervisor, install, ports};

const CONFIG: &str = "prometheus.yml";

/// A Prometheus server.
#[derive(Clone)]
pub struct Prometheus(String);

impl Prometheus {
    /// Installs Prometheus if need be, and starts it with the configuration text `config`, unless
    /// an existing server is named. It does not wait: nothing depends on Prometheus to start.
    ///
    /// The server keeps its data in `dir/prometheus`, from which it resumes.
    pub async fn start(
        supervisor: &mut Supervisor,
        dir: &Path,
        port: u16,
        config: &str,
    ) -> Result<()> {
        if Store::Prometheus.existing_server()?.is_none() {
            let server = prepare(dir, port, config).await?;
            supervisor.start([server.arg("--storage.tsdb.retention.time=2d")]).await?;
        }
        Ok(())
    }

    /// The existing server if one is named, or else ours on `port`.
    pub fn locate(port: u16) -> Result<Self> {
        let url = Store::Prometheus.existing_server()?.unwrap_or_else(|| local_url(port));
        Store::Prometheus.parse_url(&url)?;
        Ok(Self(url.trim_end_matches('/').to_owned()))
    }

    /// Without a slash at its end.
    pub fn url(&self) -> &str {
        &self.0
    }
}

/// Installs Prometheus if need be, writes its configuration, and describes the process.
pub(crate) async fn prepare(dir: &Path, port: u16, config: &str) -> Result<Process> {
    let (store, dir) = (Store::Prometheus, path::absolute(dir)?);
    ports::ensure_free(port, store.name()).await?;
    install::install_own(&[store]).await?;
    let server = Server { store, name: store.name().to_owned(), port };
    let process = server.prepare(&dir, Capacity::default())?;
    let file = dir.join(store.name()).join(CONFIG);
    fs::write(&file, config).with_context(|| format!("cannot write {}", file.display()))?;
    Ok(process)
}

pub(super) fn configure(server: Process, data: &Path, port: u16) -> Process {
    server
        .current_dir(data)
        .arg(format!("--config.file={CONFIG}"))
        .arg("--storage.tsdb.path=data")
        .arg(format!("--web.listen-address=127.0.0.1:{port}"))
}

pub(crate) async fn probe(port: u16) -> Result<()> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    stream.write_all(b"GET /-/ready HTTP/1.0\r\n\r\n").await?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await?;
    ensure!(reply.split(' ').nth(1) == Some("200"), "it is still loading its data");
    Ok(())
}

pub(crate) fn local_url(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
}
