//! The agent's one stream: heartbeats and results go up, tasks come down.

use std::time::Duration;

use proto::agent::v1::attach_request::Report;
use proto::agent::v1::{AttachRequest, Heartbeat, TaskResult};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status};

use crate::backoff::Backoff;
use crate::task::{Assignment, Task, Verifier};
use crate::{Client, Host};

const HEARTBEAT_EVERY: Duration = Duration::from_secs(10);

type Reports = mpsc::Sender<AttachRequest>;

/// Keeps a stream open until the server says that the lease is over.
pub async fn hold(mut client: Client, verifier: &Verifier, host: &impl Host) {
    let mut backoff = Backoff::new();
    loop {
        let opened = Instant::now();
        match attend(&mut client, verifier, host).await {
            Err(status) if status.code() == Code::PermissionDenied => return,
            Err(status) => tracing::debug!(%status, "the stream broke"),
            Ok(()) => tracing::debug!("the server closed the stream"),
        }
        // Only a stream that lasted shows that the server is well again.
        if opened.elapsed() > HEARTBEAT_EVERY {
            backoff = Backoff::new();
        }
        backoff.pause().await;
    }
}

async fn attend(client: &mut Client, verifier: &Verifier, host: &impl Host) -> Result<(), Status> {
    let (reports, outgoing) = mpsc::channel(4);
    let work = async {
        let mut tasks = client.attach(ReceiverStream::new(outgoing)).await?.into_inner();
        while let Some(message) = tasks.message().await? {
            match verifier.verify(&message.task) {
                Ok(assignment) => report(&reports, perform(assignment, host).await).await,
                Err(error) => tracing::warn!(error = domain::chain(&error), "ignoring a task"),
            }
        }
        Ok(())
    };
    // Heartbeats go on while a task runs.
    let beat = async {
        loop {
            report(&reports, Report::Heartbeat(Heartbeat {})).await;
            tokio::time::sleep(HEARTBEAT_EVERY).await;
        }
    };
    tokio::select! {
        ended = work => ended,
        never = beat => never,
    }
}

async fn perform(Assignment { id, task }: Assignment, host: &impl Host) -> Report {
    tracing::info!(task_id = id, ?task, "running a task");
    let outcome = match task {
        Task::Drain => host.drain().await,
    };
    let error = outcome.err().map(|error| format!("{task:?} failed: {error}")).unwrap_or_default();
    Report::TaskResult(TaskResult { task_id: id, error })
}

async fn report(reports: &Reports, report: Report) {
    // A broken stream shows where tasks are read, and the server sends an unanswered task again.
    let _ = reports.send(AttachRequest { report: Some(report) }).await;
}
