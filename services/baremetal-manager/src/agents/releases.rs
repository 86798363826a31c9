//! The agent's programs, as files that the operator puts in a directory.

use std::{io::ErrorKind, path::PathBuf};

use aws_lc_rs::digest::{Context, SHA256};
use domain::{AgentVersion, Error, NodeId, Result};
use futures::{Stream, StreamExt, TryStreamExt};
use mesh::Places;
use tokio::fs::File;
use tokio_util::io::ReaderStream;

const CHUNK: usize = 64 << 10;

pub struct Releases {
    dir: Option<PathBuf>,
    downloading: Places<NodeId>,
}

impl Releases {
    pub fn new(dir: Option<PathBuf>) -> Self {
        Self { dir, downloading: Places::new(1) }
    }

    /// In lower-case hexadecimal.
    pub async fn sha256(&self, version: &AgentVersion) -> Result<String> {
        let (mut chunks, mut digest) = (self.read(version).await?, Context::new(&SHA256));
        while let Some(chunk) = chunks.try_next().await? {
            digest.update(&chunk);
        }
        Ok(hex::encode(digest.finish()))
    }

    pub async fn download(
        &self,
        node_id: NodeId,
        version: &AgentVersion,
    ) -> Result<impl Stream<Item = Result<Vec<u8>>> + use<>> {
        let turn = self.downloading.take(&node_id);
        let turn =
            turn.ok_or_else(|| Error::unavailable("the node is downloading a release already"))?;
        Ok(self.read(version).await?.inspect(move |_| {
            let _held = &turn;
        }))
    }

    async fn read(
        &self,
        version: &AgentVersion,
    ) -> Result<impl Stream<Item = Result<Vec<u8>>> + use<>> {
        let name = format!("gpuaas-agent-{version}");
        let dir =
            self.dir.as_ref().ok_or_else(|| Error::conflict("`agents.releases_dir` is not set"))?;
        let file = File::open(dir.join(&name)).await.map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::not_found("release", name),
            _ => Error::internal(error),
        })?;
        Ok(ReaderStream::with_capacity(file, CHUNK).map_ok(Vec::from).map_err(Error::internal))
    }
}
