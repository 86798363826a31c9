//! Fetches a release, checks it, and has the host change over to it.

use std::io;
use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use domain::NodeId;
use proto::agent::v1::{FetchReleaseRequest, TaskResult};
use tonic::{Code, Status};

use crate::backoff::Backoff;
use crate::runner::result_of;
use crate::{Client, Download, Host, Release, ledger};

const LARGEST_RELEASE: usize = 512 << 20;
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const ATTEMPTS: u32 = 10;

/// A release that has the digest which its signed task names.
pub struct Staged<H: Host> {
    task_id: String,
    release: Release,
    download: H::Download,
}

enum Failure {
    Server(Status),
    Here(io::Error),
}

pub async fn stage<H: Host>(
    mut client: Client,
    task_id: &str,
    release: Release,
    host: &H,
) -> io::Result<Staged<H>> {
    if let Some(download) = host.kept(&release).await {
        return Ok(Staged { task_id: task_id.into(), release, download });
    }
    let (mut backoff, mut attempt) = (Backoff::new(), 1);
    loop {
        match fetch(&mut client, &release, host).await {
            Ok(download) => return Ok(Staged { task_id: task_id.into(), release, download }),
            Err(Failure::Here(error)) => return Err(error),
            Err(Failure::Server(status)) if attempt == ATTEMPTS || is_final(&status) => {
                let (version, reason) = (release.version, status.message());
                return Err(io::Error::other(format!("cannot fetch {version}: {reason}")));
            }
            Err(Failure::Server(status)) => tracing::debug!(%status, "the download broke"),
        }
        attempt += 1;
        backoff.pause().await;
    }
}

fn is_final(status: &Status) -> bool {
    matches!(status.code(), Code::NotFound | Code::InvalidArgument | Code::PermissionDenied)
}

async fn fetch<H: Host>(
    client: &mut Client,
    release: &Release,
    host: &H,
) -> Result<H::Download, Failure> {
    let request = FetchReleaseRequest { version: release.version.clone() };
    let mut chunks = in_time(client.fetch_release(request)).await?.into_inner();
    let mut download = host.start_download().await.map_err(Failure::Here)?;
    let (mut digest, mut size) = (Context::new(&SHA256), 0);
    while let Some(message) = in_time(chunks.message()).await? {
        size += message.chunk.len();
        if size > LARGEST_RELEASE {
            let reason = format!("the release is over {} MiB", LARGEST_RELEASE >> 20);
            return Err(Failure::Here(io::Error::other(reason)));
        }
        digest.update(&message.chunk);
        download.append(&message.chunk).await.map_err(Failure::Here)?;
    }
    let (found, wanted) = (hex::encode(digest.finish()), &release.sha256);
    if found != *wanted {
        let reason = format!("the download's SHA-256 is {found}, not {wanted}");
        return Err(Failure::Here(io::Error::other(reason)));
    }
    Ok(download)
}

async fn in_time<T>(call: impl Future<Output = Result<T, Status>>) -> Result<T, Failure> {
    let reply = tokio::time::timeout(LONGEST_SILENCE, call).await;
    reply.unwrap_or_else(|_| Err(Status::deadline_exceeded("it stalled"))).map_err(Failure::Server)
}

impl<H: Host> Staged<H> {
    /// The result to report, if the old program is still in place.
    pub async fn switch(self, node_id: &NodeId, host: &H) -> Option<TaskResult> {
        let Self { task_id, release, download } = self;
        let failure = |reason: String| {
            let reason = format!("{} was rolled back: {reason}", release.version);
            result_of(task_id.clone(), "upgrade", Err(io::Error::other(reason)))
        };
        // Written ahead, so that a release which takes the machine down is not tried again. It is
        // never read while that release is the installed one.
        ledger::record(node_id, host, failure("the agent was stopped or replaced".into())).await;
        let result = failure(host.switch_to(download, &release).await.err()?.to_string());
        tracing::warn!(error = result.error, "keeping the installed agent");
        ledger::record(node_id, host, result.clone()).await;
        Some(result)
    }
}
