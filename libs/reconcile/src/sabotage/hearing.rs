//! What is said to the saboteur, and what it answers: a line of JSON each, on a connection for
//! each step.

use domain::{Error, Result};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use super::saboteur;

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// A loop is starting, and these are all its steps.
    Workflow { service: String, steps: Vec<String> },
    /// `record` is JSON.
    Starting { step: String, record: String },
    /// The step has run, and nothing of it is committed. This is the moment to kill the process.
    Acted(Yield),
}

/// What came of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Yield {
    /// It ended its phase.
    Moved,
    /// It had nothing to do, and expects nothing.
    Idle,
    Stayed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Proceed,
    /// Proceed, and let the phase time out within seconds if it can time out at all.
    Hurry,
    /// Discard the result, and run the step again.
    Repeat,
    /// With a permanent error that says this.
    Fail(String),
}

impl Verdict {
    pub(super) fn allow(self) -> Result<Self> {
        match self {
            Self::Fail(reason) => Err(Error::conflict(reason)),
            other => Ok(other),
        }
    }
}

/// A saboteur that has gone away lets everything proceed.
pub(super) struct Hearing(Option<BufReader<TcpStream>>);

impl Hearing {
    pub(super) async fn tell(report: &Report) -> (Self, Verdict) {
        let connection = async { TcpStream::connect(saboteur()?).await.ok() };
        let mut hearing = Self(connection.await.map(BufReader::new));
        let verdict = hearing.ask(report).await.unwrap_or(Verdict::Proceed);
        (hearing, verdict)
    }

    pub(super) async fn open(step: String, record: &impl Serialize) -> (Self, Verdict) {
        let record = serde_json::to_string(record).unwrap_or_default();
        Self::tell(&Report::Starting { step, record }).await
    }

    pub(super) async fn acted(&mut self, yielded: Yield) -> Verdict {
        self.ask(&Report::Acted(yielded)).await.unwrap_or(Verdict::Proceed)
    }

    async fn ask(&mut self, report: &Report) -> Option<Verdict> {
        let connection = self.0.as_mut()?;
        let question = serde_json::to_string(report).ok()? + "\n";
        connection.write_all(question.as_bytes()).await.ok()?;
        let mut answer = String::new();
        connection.read_line(&mut answer).await.ok()?;
        serde_json::from_str(&answer).ok()
    }
}
