//! Valkey, in the role of Redis. It holds only what may be lost, so it saves nothing.

use std::path::Path;

use anyhow::Result;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client};
use url::Url;

use crate::{Process, Store};

/// A Redis or Valkey server.
#[derive(Clone)]
pub struct Redis(Url);

impl Redis {
    pub(crate) fn locate(port: u16) -> Result<Self> {
        let url = Store::Redis.existing_server()?.unwrap_or_else(|| local_url(port));
        Store::Redis.parse_url(&url).map(Self)
    }

    pub fn url(&self) -> String {
        self.0.to_string()
    }

    /// The URL of the database numbered `index`, if that holds no key.
    pub(crate) async fn url_if_empty(&self, index: u32) -> Result<Option<String>> {
        let mut url = self.0.clone();
        url.set_path(&index.to_string());
        let keys: u64 = redis::cmd("DBSIZE").query_async(&mut connect(url.as_str()).await?).await?;
        Ok((keys == 0).then(|| url.into()))
    }
}

pub(super) fn configure(server: Process, data: &Path, port: u16) -> Process {
    server
        .current_dir(data)
        .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""])
        // One for each test of a test binary.
        .args(["--databases", "1024"])
        .env("LC_ALL", "C")
}

pub(super) async fn probe(port: u16) -> Result<()> {
    Ok(redis::cmd("PING").exec_async(&mut connect(&local_url(port)).await?).await?)
}

async fn connect(url: &str) -> Result<MultiplexedConnection> {
    // The default timeouts are too short for a machine that is busy compiling.
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    Ok(Client::open(url)?.get_multiplexed_async_connection_with_config(&config).await?)
}

fn local_url(port: u16) -> String {
    format!("redis://127.0.0.1:{port}")
}
