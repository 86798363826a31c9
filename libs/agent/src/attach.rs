//! The agent's one stream: status, heartbeats and results go up, tasks come down.

use std::time::Duration;

use pki::Roots;
use proto::agent::v1::attach_request::Report;
use proto::agent::v1::attach_response::News;
use proto::agent::v1::{AttachRequest, Heartbeat, TaskResult};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status};

use crate::backoff::Backoff;
use crate::task::{Assignment, Verifier};
use crate::{Client, Host, status};

/// Each one wakes the server. A dead connection is found by HTTP/2's pings, whatever this is.
const HEARTBEAT_EVERY: Duration = Duration::from_secs(30);
/// Only a stream that lasted this long shows that the server is well again.
const PROVEN_AFTER: Duration = Duration::from_secs(10);

/// What outlasts each stream. Tasks go on running while it is down.
pub struct Link<'a> {
    pub roots: &'a Roots,
    pub verifier: &'a Verifier,
    pub status: &'a status::Latest,
    pub tasks: mpsc::Sender<Assignment>,
    pub results: mpsc::Receiver<TaskResult>,
}

impl Link<'_> {
    /// Keeps a stream open until the server says that the lease is over.
    pub async fn hold(mut self, mut client: Client, host: &impl Host) {
        let _ = self.status.subscribe().wait_for(Option::is_some).await;
        let mut backoff = Backoff::new();
        loop {
            let opened = Instant::now();
            match self.attend(&mut client, host).await {
                Err(status) if status.code() == Code::PermissionDenied => return,
                Err(status) => tracing::debug!(%status, "the stream broke"),
                Ok(()) => tracing::debug!("the server closed the stream"),
            }
            if opened.elapsed() > PROVEN_AFTER {
                backoff = Backoff::new();
            }
            backoff.pause().await;
        }
    }

    async fn attend(&mut self, client: &mut Client, host: &impl Host) -> Result<(), Status> {
        let Self { roots, verifier, status, tasks, results } = self;
        let (reports, outgoing) = mpsc::channel(4);
        let listen = async {
            let call = Box::pin(client.attach(ReceiverStream::new(outgoing)));
            let mut stream = call.await?.into_inner();
            host.attached();
            while let Some(message) = stream.message().await? {
                match message.news {
                    Some(News::Task(task)) => match verifier.verify(&task) {
                        Ok(assignment) => drop(tasks.send(assignment).await),
                        Err(error) => {
                            tracing::warn!(error = domain::chain(&error), "ignoring a task");
                        }
                    },
                    Some(News::Roots(pem)) => roots.replace(&pem).unwrap_or_else(|error| {
                        tracing::warn!(error = domain::chain(&error), "keeping the roots in use");
                    }),
                    None => {}
                }
            }
            Ok(())
        };
        let tell = async {
            let mut status = status.subscribe();
            status.mark_changed();
            let mut beat = tokio::time::interval(HEARTBEAT_EVERY);
            beat.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                let report = tokio::select! {
                    biased;
                    Ok(()) = status.changed() => status.borrow_and_update().clone().map(Report::Status),
                    _ = beat.tick() => Some(Report::Heartbeat(Heartbeat {})),
                    Some(result) = results.recv() => Some(Report::TaskResult(result)),
                };
                // A broken stream shows where tasks are read. The server sends an unanswered task
                // again, and the ledger answers it.
                let _ = reports.send(AttachRequest { report }).await;
            }
        };
        tokio::select! {
            ended = listen => ended,
            never = tell => never,
        }
    }
}
