//! A real machine.

use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use agent::mounts::Mount;
use agent::{Gpu, Host, IbPort, Record, Release, Size};
use tokio::fs;
use tokio::net::TcpStream;

use crate::program::{QUICK, run};
use crate::terminal::{Keyboard, Screen};
use crate::upgrade::{self, Download, Installation};
use crate::{dcgm, hardware, mounts, terminal, users};

/// The control plane's deadline comes first.
const DRAIN_TIMEOUT: Duration = Duration::from_hours(25);
const NODE_EXPORTER: &str = "prometheus-node-exporter.service";
const DCGM_EXPORTER: &str = "nvidia-dcgm-exporter.service";

pub struct Linux {
    pub state: PathBuf,
    pub sysfs: PathBuf,
    pub check_every: Duration,
    pub installation: Installation,
}

impl Linux {
    fn path_of(&self, record: Record) -> PathBuf {
        match record {
            Record::Identity => self.state.clone(),
            Record::Results => self.state.with_extension("results.json"),
            Record::Apps => self.state.with_extension("apps.json"),
        }
    }
}

impl Host for Linux {
    type Screen = Screen;
    type Keyboard = Keyboard;
    type Download = Download;
    type Socket = TcpStream;

    async fn mac_addresses(&self) -> io::Result<Vec<String>> {
        hardware::mac_addresses(&self.sysfs).await
    }

    async fn gpus(&self) -> io::Result<Vec<Gpu>> {
        hardware::gpus(&self.sysfs).await
    }

    async fn ib_ports(&self) -> io::Result<Vec<IbPort>> {
        hardware::ib_ports(&self.sysfs).await
    }

    async fn tend(&self, has_gpus: bool) -> Vec<String> {
        let mut problems = Vec::new();
        for unit in [NODE_EXPORTER].into_iter().chain(has_gpus.then_some(DCGM_EXPORTER)) {
            if let Err(error) = keep_running(unit).await {
                problems.push(format!("{unit} is not running: {error}"));
            }
        }
        problems
    }

    async fn next_check(&self) {
        tokio::time::sleep(self.check_every).await;
    }

    async fn diagnose(&self, level: u8) -> io::Result<Vec<String>> {
        dcgm::diagnose(level).await
    }

    async fn drain(&self) -> io::Result<()> {
        run("systemctl", &["stop", "gpuaas-workloads.target"], DRAIN_TIMEOUT).await.map(drop)
    }

    async fn boot_log(&self) -> io::Result<String> {
        run("journalctl", &["--boot", "--no-pager", "--quiet", "--lines=2000"], QUICK).await
    }

    async fn set_user(
        &self,
        name: &str,
        ssh_keys: &[String],
        withdrawn: &[String],
    ) -> io::Result<()> {
        users::set(name, ssh_keys, withdrawn).await
    }

    async fn set_marked_key(&self, user: &str, mark: &str, key: Option<&str>) -> io::Result<()> {
        users::set_marked(user, mark, key).await
    }

    async fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        socket.set_nodelay(true).map(|()| socket)
    }

    async fn mounts(&self) -> io::Result<Vec<Mount>> {
        mounts::list().await
    }

    async fn mount(&self, mount: &Mount) -> io::Result<()> {
        mounts::mount(mount).await
    }

    async fn unmount(&self, target: &str) -> io::Result<()> {
        mounts::unmount(target).await
    }

    async fn open_terminal(&self, user: &str, size: Size) -> io::Result<(Screen, Keyboard)> {
        terminal::open(user, size).await
    }

    fn release(&self) -> Release {
        self.installation.release.clone()
    }

    async fn kept(&self, release: &Release) -> Option<Download> {
        self.installation.kept(release).await.ok()?
    }

    async fn start_download(&self) -> io::Result<Download> {
        self.installation.start_download().await
    }

    async fn switch_to(&self, download: Download, _: &Release) -> io::Result<()> {
        Err(self.installation.switch_to(download).await)
    }

    fn attached(&self) {
        if std::env::var_os(upgrade::ON_TRIAL).is_some() {
            println!("{}", upgrade::ATTACHED);
        }
    }

    async fn load(&self, record: Record) -> io::Result<Option<String>> {
        match fs::read_to_string(self.path_of(record)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            text => text.map(Some),
        }
    }

    async fn save(&self, record: Record, text: &str) -> io::Result<()> {
        write_private(&self.path_of(record), text).await
    }
}

pub async fn write_private(path: &Path, text: &str) -> io::Result<()> {
    let (path, text) = (std::path::absolute(path)?, text.to_owned());
    if let Some(dir) = path.parent() {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(dir).await?;
    }
    tokio::task::spawn_blocking(move || pki::files::write_private(&path, &text))
        .await?
        .map_err(io::Error::other)
}

async fn keep_running(unit: &str) -> io::Result<()> {
    if run("systemctl", &["is-active", "--quiet", unit], QUICK).await.is_err() {
        tracing::info!(unit, "starting an exporter");
        // One that has failed too often does not start until that is forgotten.
        let _ = run("systemctl", &["reset-failed", unit], QUICK).await;
        run("systemctl", &["start", unit], QUICK).await?;
    }
    Ok(())
}
