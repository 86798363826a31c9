//! Runs other programs by argument list, never through a shell, and never for ever.

use std::io::{self, ErrorKind};
use std::process::{Output, Stdio};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

pub const QUICK: Duration = Duration::from_secs(30);

/// What it printed, if it succeeded.
pub async fn run(program: &str, arguments: &[&str], limit: Duration) -> io::Result<String> {
    let output = output(program, arguments, limit).await?;
    if output.status.success() {
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    } else {
        Err(failure(program, &output))
    }
}

/// Like [`run`], but a program that the image does not have prints nothing.
pub async fn run_if_present(
    program: &str,
    arguments: &[&str],
    limit: Duration,
) -> io::Result<String> {
    match run(program, arguments, limit).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        printed => printed,
    }
}

/// However it ended. It is killed if it takes longer than `limit`.
pub async fn output(program: &str, arguments: &[&str], limit: Duration) -> io::Result<Output> {
    feed(program, arguments, "", limit).await
}

/// Like [`output`], with `input` to read.
pub async fn feed(
    program: &str,
    arguments: &[&str],
    input: &str,
    limit: Duration,
) -> io::Result<Output> {
    let mut command = Command::new(program);
    command.args(arguments).envs([("LC_ALL", "C"), ("DEBIAN_FRONTEND", "noninteractive")]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let running = async {
        let mut child = command.spawn()?;
        let stdin = child.stdin.take();
        // A program that reads nothing says why in its output.
        let write = async { stdin?.write_all(input.as_bytes()).await.ok() };
        tokio::join!(child.wait_with_output(), write).0
    };
    let late = |_| io::Error::new(ErrorKind::TimedOut, format!("{program} ran for over {limit:?}"));
    let ran = tokio::time::timeout(limit, running).await.map_err(late)?;
    ran.map_err(|error| io::Error::new(error.kind(), format!("cannot run {program}: {error}")))
}

pub fn failure(program: &str, output: &Output) -> io::Error {
    // nvidia-smi complains on stdout.
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    io::Error::other(format!("{program} ended with {}: {}", output.status, said.trim()))
}
