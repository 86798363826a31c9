//! What a command's exit means.

use domain::{Error, Result};
use reconcile::Claim;

use super::{Output, Ssh};

/// What a command prints while a server is busy, failing over or out of reach.
const PASSING_TROUBLE: [&str; 10] = [
    "timed out",
    "temporarily unavailable",
    "resource busy",
    "input/output error",
    "transport endpoint",
    "no such device",
    "interrupted system call",
    "in progress",
    "stale file handle",
    "some errors happened",
];

impl Ssh {
    /// Runs a command that must succeed, and gives what it printed.
    pub async fn read(&self, words: &[&str]) -> Result<String> {
        self.run(words).await?.into_result(words)
    }

    /// Like [`Self::read`], but gives `None` if the command's file or parameter does not exist.
    pub async fn find(&self, words: &[&str]) -> Result<Option<String>> {
        let output = self.run(words).await?;
        if output.status != 0 && output.stderr.contains("No such file or directory") {
            return Ok(None);
        }
        output.into_result(words).map(Some)
    }

    pub async fn write(&self, claim: &Claim, words: &[&str]) -> Result<()> {
        claim.fence(self.read(words)).await.map(drop)
    }

    /// Runs a command that must succeed, on `input`.
    pub async fn feed(&self, words: &[&str], input: &str) -> Result<()> {
        self.run_on(words, Some(input)).await?.into_result(words).map(drop)
    }

    pub async fn is_root(&self) -> Result<bool> {
        Ok(self.read(&["id", "-u"]).await?.trim() == "0")
    }
}

impl Output {
    /// Gives what the command printed, if it succeeded.
    pub fn into_result(self, words: &[&str]) -> Result<String> {
        let Self { status, stdout, stderr } = self;
        if status == 0 {
            return Ok(stdout);
        }
        // The arguments may name another tenant's nodemap; the command and its verb do not.
        let name = match words {
            [program @ ("lctl" | "lfs"), verb, ..] => format!("{program} {verb}"),
            ["timeout", _, program, ..] | [program, ..] => (*program).to_owned(),
            [] => String::new(),
        };
        let printed = format!("{stderr}{stdout}");
        let lower = printed.to_lowercase();
        let error = if PASSING_TROUBLE.iter().any(|trouble| lower.contains(trouble)) {
            Error::unavailable(format!("Lustre cannot complete `{name}` at the moment"))
        } else {
            Error::conflict(format!("Lustre refused `{name}` with status {status}"))
        };
        Err(error.caused_by(format!("{}: {:.500}", words.join(" "), printed.trim())))
    }
}
