//! A real machine. Programs are run by argument list, never through a shell.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use agent::{Gpu, Host};
use tokio::fs;
use tokio::process::Command;

/// The first query after boot waits for the driver to bring up every GPU.
const QUERY_TIMEOUT: Duration = Duration::from_secs(120);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(600);
/// `ARPHRD_ETHER`, as sysfs prints it.
const ETHERNET: &str = "1";

pub struct Linux {
    state: PathBuf,
}

impl Linux {
    pub fn new(state: PathBuf) -> Self {
        Self { state }
    }
}

impl Host for Linux {
    async fn mac_addresses(&self) -> io::Result<Vec<String>> {
        let mut addresses = Vec::new();
        let mut interfaces = fs::read_dir("/sys/class/net").await?;
        while let Some(interface) = interfaces.next_entry().await? {
            let path = interface.path();
            let read = async |name| fs::read_to_string(path.join(name)).await;
            // Bonds, bridges and tunnels have no device behind them.
            let physical = fs::metadata(path.join("device")).await.is_ok();
            if physical && read("type").await?.trim() == ETHERNET {
                // A bond's members all show the bond's address in place of their own.
                let address = match read("bonding_slave/perm_hwaddr").await {
                    Ok(permanent) => permanent,
                    Err(_) => read("address").await?,
                };
                addresses.push(address.trim().to_owned());
            }
        }
        addresses.sort();
        Ok(addresses)
    }

    async fn gpus(&self) -> io::Result<Vec<Gpu>> {
        let query = ["--query-gpu=uuid,name", "--format=csv,noheader"];
        let table = match run("nvidia-smi", &query, QUERY_TIMEOUT).await {
            // An image for machines without GPUs has no driver.
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            table => table?,
        };
        let rows = table.lines().filter_map(|row| row.split_once(','));
        Ok(rows
            .map(|(uuid, model)| Gpu { uuid: uuid.into(), model: model.trim().into() })
            .collect())
    }

    async fn drain(&self) -> io::Result<()> {
        run("systemctl", &["stop", "gpuaas-workloads.target"], DRAIN_TIMEOUT).await.map(drop)
    }

    async fn load_state(&self) -> io::Result<Option<String>> {
        match fs::read_to_string(&self.state).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            state => state.map(Some),
        }
    }

    async fn save_state(&self, state: &str) -> io::Result<()> {
        let (path, state) = (std::path::absolute(&self.state)?, state.to_owned());
        if let Some(dir) = path.parent() {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(dir).await?;
        }
        tokio::task::spawn_blocking(move || pki::files::write_private(&path, &state))
            .await?
            .map_err(io::Error::other)
    }
}

/// The program's output. It is killed if it takes longer than `limit`.
async fn run(program: &str, arguments: &[&str], limit: Duration) -> io::Result<String> {
    let child =
        Command::new(program).args(arguments).stdin(Stdio::null()).kill_on_drop(true).output();
    let late = |_| io::Error::new(ErrorKind::TimedOut, format!("{program} ran for over {limit:?}"));
    let output = tokio::time::timeout(limit, child).await.map_err(late)??;
    let stdout = String::from_utf8_lossy(&output.stdout);
    if output.status.success() {
        return Ok(stdout.into_owned());
    }
    // nvidia-smi complains on stdout.
    let said = stdout + String::from_utf8_lossy(&output.stderr);
    Err(io::Error::other(format!("{program} ended with {}: {}", output.status, said.trim())))
}
