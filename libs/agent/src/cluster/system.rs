//! The programs and files of a node.

use std::{io, time::Duration};

/// Of a program's complaint, the end says most.
const LONGEST_COMPLAINT: usize = 700;

/// Every program that the task of a cluster or an app may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Program {
    AptGet,
    AptMark,
    Docker,
    Etcdctl,
    Findmnt,
    Helm,
    Kubeadm,
    Kubectl,
    Mkdir,
    Netplan,
    Podman,
    Rm,
    Setpriv,
    Sysctl,
    Systemctl,
}

pub struct Command {
    pub program: Program,
    pub arguments: Vec<String>,
    pub input: String,
    /// It is killed after this long.
    pub limit: Duration,
}

pub struct Output {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

pub trait System: Send + Sync {
    /// Fails only if the program did not run to its end.
    fn execute(&self, command: &Command) -> impl Future<Output = io::Result<Output>> + Send;

    /// Replaces the file, for root's eyes only, and makes its directory if need be.
    fn write_file(&self, path: &str, text: &str) -> impl Future<Output = io::Result<()>> + Send;

    /// Gives fewer bytes than `length` only at the file's end.
    fn read_file(
        &self,
        path: &str,
        offset: u64,
        length: usize,
    ) -> impl Future<Output = io::Result<Vec<u8>>> + Send;

    /// Where the files of apps go.
    fn apps_home(&self) -> String {
        "/var/lib/gpuaas/apps".into()
    }

    fn read_text(&self, path: &str) -> impl Future<Output = io::Result<String>> + Send {
        async {
            String::from_utf8(self.read_file(path, 0, 1 << 20).await?).map_err(io::Error::other)
        }
    }
}

impl Program {
    pub(crate) fn with(self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Command {
        // Within the patience of whoever waits for a quick task.
        let limit = Duration::from_secs(15);
        Command { program: self, arguments: Vec::new(), input: String::new(), limit }.and(arguments)
    }
}

impl Command {
    pub(crate) fn and(mut self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    pub(crate) fn fed(self, input: &serde_json::Value) -> Self {
        Self { input: input.to_string(), ..self }
    }

    pub(crate) fn slowly(self) -> Self {
        Self { limit: Duration::from_mins(15), ..self }
    }

    /// What it printed, if it succeeded.
    pub(crate) async fn output(self, system: &impl System) -> io::Result<String> {
        let output = system.execute(&self).await?;
        if output.success { Ok(output.stdout) } else { Err(output.failure(self.program)) }
    }

    pub(crate) async fn run(self, system: &impl System) -> io::Result<()> {
        self.output(system).await.map(drop)
    }
}

impl Output {
    pub(crate) fn failure(&self, program: Program) -> io::Error {
        let said = self.stderr.trim();
        let end = &said[said.ceil_char_boundary(said.len().saturating_sub(LONGEST_COMPLAINT))..];
        io::Error::other(format!("{program}: {end}"))
    }
}
