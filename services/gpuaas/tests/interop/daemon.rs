//! Servers, and their files, that can outlast the test that started them but not this process.

use std::{
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

use devstack::{Process, Signal, Supervisor, ports};
use tokio::runtime::{self, Runtime};

use crate::tools;

/// A test's own runtime ends with that test, and would take the server along.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
});

pub struct Daemon {
    program: &'static str,
    process: Process,
    supervisor: Supervisor,
}

impl Daemon {
    /// `arguments` are split at white space.
    pub async fn start(program: &'static str, scratch: &Scratch, arguments: &str) -> Self {
        let process =
            Process::new(program, tools::path(program), scratch.path("log").join(program))
                .args(arguments.split_whitespace())
                .current_dir(&scratch.dir)
                .stop_signal(Signal::KILL)
                // Without an address, a library in Vault may start a D-Bus daemon and leave it behind.
                .env("DBUS_SESSION_BUS_ADDRESS", "disabled:");
        let mut daemon = Self { program, process, supervisor: Supervisor::new() };
        daemon.resume().await;
        daemon
    }

    /// Repeats `probe` until it succeeds.
    pub async fn ready<F: Future<Output = anyhow::Result<()>>>(&self, probe: impl FnMut() -> F) {
        self.supervisor.ready(self.program, probe).await.unwrap();
    }

    pub async fn kill(&mut self) {
        std::mem::take(&mut self.supervisor).stop().await;
    }

    pub async fn resume(&mut self) {
        self.supervisor = outside_the_test(self.process.clone()).await;
    }
}

async fn outside_the_test(process: Process) -> Supervisor {
    let starting = RUNTIME.spawn(async move {
        let mut supervisor = Supervisor::new();
        supervisor.start([process]).await.map(|()| supervisor)
    });
    starting.await.unwrap().unwrap()
}

/// A directory and ports for servers. The directory has a certificate for loopback in `api.pem` and
/// `api.key`, under `ca.pem`.
pub struct Scratch {
    dir: PathBuf,
    ports: Vec<ports::Port>,
    /// Removes the directory when its input closes, since a static is never dropped.
    janitor: Child,
}

impl Scratch {
    pub fn new() -> Self {
        let dir = tempfile::Builder::new().prefix("gpuaas-interop-").tempdir().unwrap().keep();
        let mut janitor = Command::new("sh");
        janitor.args(["-c", r#"read -r _; rm -rf "$1""#, "sh"]).arg(&dir).stdin(Stdio::piped());
        let janitor = janitor.process_group(0).spawn().unwrap();
        pki::init(&dir, &["127.0.0.1".into()]).unwrap();
        Self { dir, ports: Vec::new(), janitor }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub fn write(&self, name: &str, contents: &str) -> PathBuf {
        pki::files::write_private(&self.path(name), contents).unwrap();
        self.path(name)
    }

    pub fn port(&mut self) -> u16 {
        let port = ports::pick().unwrap();
        let number = port.number();
        self.ports.push(port);
        number
    }

    /// Trusts that certificate.
    pub fn https(&self) -> reqwest::Client {
        let roots = std::fs::read(self.path("ca.pem")).unwrap();
        let roots = reqwest::Certificate::from_pem_bundle(&roots).unwrap();
        reqwest::Client::builder().no_proxy().tls_certs_only(roots).build().unwrap()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.janitor.wait();
    }
}
