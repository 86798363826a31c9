//! Runs the binary as a person would.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{ExitStatus, Output},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

use super::{BINARY, eventually};

pub async fn gpuaas(dir: &Path, args: &[&str], env: &[(&str, &str)]) -> Output {
    let mut command = Command::new(BINARY);
    command.current_dir(dir).args(args).envs(env.iter().copied()).kill_on_drop(true);
    let output = tokio::time::timeout(Duration::from_mins(10), command.output());
    output.await.unwrap_or_else(|_| panic!("{args:?} did not end")).unwrap()
}

/// Asserts success, and returns standard output.
#[track_caller]
pub fn success(output: &Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Asserts the exit code 1, and returns standard error.
#[track_caller]
pub fn failure(output: &Output) -> String {
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// A command that keeps running. It is killed when this is dropped.
pub struct Running {
    child: Child,
    log: PathBuf,
}

impl Running {
    pub fn start(dir: &Path, args: &[&str], env: &[(&str, &str)]) -> Self {
        let (file, log): (File, _) = tempfile::NamedTempFile::new_in(dir).unwrap().keep().unwrap();
        let mut command = Command::new(BINARY);
        command.current_dir(dir).args(args).envs(env.iter().copied()).kill_on_drop(true);
        let child = command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        Self { child, log }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub async fn await_log(&self, words: &str, times: usize) {
        let is_there = || async { (self.log().matches(words).count() >= times).then_some(()) };
        eventually(&format!("{words} in {}", self.log.display()), is_there).await;
    }

    pub async fn await_exit(&mut self) -> ExitStatus {
        let ended = tokio::time::timeout(Duration::from_mins(1), self.child.wait()).await;
        ended.unwrap_or_else(|_| panic!("it goes on:\n{}", self.log())).unwrap()
    }

    /// Asserts a clean exit at SIGTERM.
    pub async fn stop(&mut self) {
        let pid = Pid::from_raw(self.child.id().unwrap().cast_signed()).unwrap();
        kill_process(pid, Signal::TERM).unwrap();
        assert!(self.await_exit().await.success(), "{}", self.log());
    }
}
