//! Finds and runs the programs that `.ci/install` provides.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use tokio::{process::Command, time::timeout};

const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");
/// Only against a hang: a program may have to share two cores with half a dozen stacks.
const DEADLINE: Duration = Duration::from_mins(3);

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(PACKAGE).join("../..").join(path)
}

pub fn path(program: &str) -> PathBuf {
    let path = in_repository(".ci/tools/bin").join(program);
    assert!(path.exists(), "{program} is not installed: run `.ci/install`");
    path
}

/// A helper in this folder.
pub fn script(name: &str) -> PathBuf {
    Path::new(PACKAGE).join("tests/interop").join(name)
}

pub fn command(program: &str) -> Command {
    let mut command = Command::new(path(program));
    // Without our environment, no proxy setting can lead a client away from loopback.
    command.env_clear();
    command
}

pub fn python(helper: &str) -> Command {
    let mut python = command("python");
    python.arg(script(helper));
    python
}

pub fn node(helper: &str) -> Command {
    let mut node = command("node");
    node.env("NODE_PATH", in_repository(".ci/tools/npm/node_modules"));
    node.arg(script(helper));
    node
}

/// Runs a command to its end.
pub async fn run(command: &mut Command) -> Outcome {
    run_within(DEADLINE, command).await
}

/// For a command that does much work, and so takes many times longer on a busy machine.
pub async fn run_at_length(command: &mut Command) -> Outcome {
    run_within(10 * DEADLINE, command).await
}

async fn run_within(deadline: Duration, command: &mut Command) -> Outcome {
    let ended = timeout(deadline, command.stdin(Stdio::null()).kill_on_drop(true).output()).await;
    let output = ended.unwrap_or_else(|_| panic!("{command:?} did not end")).unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Outcome {
        success: output.status.success(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

#[must_use]
pub struct Outcome {
    success: bool,
    stdout: String,
    stderr: String,
}

impl Outcome {
    /// Asserts success, and gives the standard output.
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert!(self.success, "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Asserts a failure whose output mentions `cause`.
    #[track_caller]
    pub fn failed(self, cause: &str) {
        self.failed_naming(&[cause]);
    }

    #[track_caller]
    pub fn failed_naming(self, causes: &[&str]) {
        let printed = self.stdout + &self.stderr;
        assert!(!self.success, "it succeeded:\n{printed}");
        for cause in causes {
            assert!(printed.contains(cause), "it failed without mentioning {cause:?}:\n{printed}");
        }
    }
}
