//! What the commands that keep running have in common.

use tokio::signal::unix::{SignalKind, signal};

/// On standard error, which leaves standard output to results.
pub fn start_logging() {
    tracing_subscriber::fmt().json().flatten_event(true).with_writer(std::io::stderr).init();
}

/// Drops `work` at SIGINT or SIGTERM, which is no failure.
pub async fn until_stopped(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        outcome = work => outcome,
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

/// Logs a repeated chore only when it begins to fail, fails differently, or works again.
pub struct Streak {
    chore: &'static str,
    error: Option<String>,
}

impl Streak {
    pub fn new(chore: &'static str) -> Self {
        Self { chore, error: None }
    }

    pub fn note(&mut self, outcome: anyhow::Result<()>) {
        let error = outcome.err().map(|error| format!("{error:#}"));
        match &error {
            same if *same == self.error => {}
            Some(error) => tracing::warn!(error, "{} failed", self.chore),
            None => tracing::info!("{} works again", self.chore),
        }
        self.error = error;
    }
}
