//! The real `gpuaas-agent` in a simulated machine's place.
//!
//! It gets a directory for its sysfs, and scripts for the programs that it runs. So nothing of this
//! computer is read or changed, except that a terminal's shell is a real one.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::Site;
use crate::wait;

const BOOTSTRAP: &str = "/etc/gpuaas/agent.json";
const PATIENCE: Duration = Duration::from_secs(60);

pub struct RealHost {
    dir: TempDir,
}

impl RealHost {
    /// Waits for MAAS to deploy the machine, whose own agent must be off. The program is the one
    /// beside `gpuaas`.
    pub async fn of(site: &Site, gpuaas: &Path, machine_id: &str) -> Result<Self> {
        let host = Self { dir: tempfile::tempdir()? };
        let built = gpuaas.with_file_name("gpuaas-agent");
        // By another process, since a file that one of our forks has open for writing cannot be run.
        let copied = Command::new("cp").arg(&built).arg(host.program()).status().await?;
        anyhow::ensure!(copied.success(), "{} is not built", built.display());

        let bootstrap = wait::until("a deployment", PATIENCE, || async {
            let machine: Value = site.sim.get(&format!("/machines/{machine_id}")).await?;
            Ok(machine["files"][BOOTSTRAP].as_str().map(str::to_owned))
        });
        host.write("agent.json", &bootstrap.await?)?;
        let cabling: Vec<Value> = site.sim.list("/cabling").await?;
        let cabling =
            cabling.iter().find(|it| it["machine_id"] == machine_id).context("no such machine")?;
        host.write(
            "sys/class/net/eth0/address",
            cabling["mac_address"].as_str().unwrap_or_default(),
        )?;
        host.write("sys/class/net/eth0/type", "1\n")?;
        host.write("sys/class/net/eth0/device/vendor", "0x15b3\n")?;

        let port = |guid: &Value| {
            let guid = guid.as_str().unwrap_or_default();
            format!(
                "CA 'mlx5'\n\tNode GUID: 0x{guid}\n\tPort 1:\n\t\tState: Active\n\t\tPhysical state: LinkUp\n\t\tPort GUID: 0x{guid}\n\t\tLink layer: InfiniBand\n"
            )
        };
        let ports: String =
            cabling["ib_guids"].as_array().into_iter().flatten().map(port).collect();
        let ethernet = "CA 'mlx5'\n\tPort 1:\n\t\tState: Down\n\t\tPort GUID: 0x0000000000000001\n\t\tLink layer: Ethernet\n";
        host.print("ibstat", &(ports + ethernet))?;
        let gpus: String =
            (0..8).map(|slot| format!("GPU-{slot}, NVIDIA H100 80GB HBM3\n")).collect();
        host.print("nvidia-smi", &gpus)?;
        host.print("journalctl", &"kernel: a line of the real journal\n".repeat(10_000))?;
        host.script("systemctl", "true")?;
        let (owner, home) = (fs::metadata(host.path(""))?, host.path("home"));
        fs::create_dir(&home)?;
        host.print(
            "getent",
            &format!("ubuntu:x:{}:{}::{}:/bin/sh\n", owner.uid(), owner.gid(), home.display()),
        )?;
        Ok(host)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn program(&self) -> PathBuf {
        self.path("gpuaas-agent")
    }

    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.path(name);
        fs::create_dir_all(path.parent().context("a file has no directory")?)?;
        Ok(fs::write(path, text)?)
    }

    /// Stands in for a program. Each call is added to the file `calls`.
    pub fn script(&self, program: &str, body: &str) -> Result<()> {
        let (name, calls) = (format!("bin/{program}"), self.path("calls"));
        self.write(
            &name,
            &format!("#!/bin/sh\necho \"{program} $*\" >>'{}'\n{body}\n", calls.display()),
        )?;
        Ok(fs::set_permissions(self.path(&name), Permissions::from_mode(0o755))?)
    }

    pub fn print(&self, program: &str, output: &str) -> Result<()> {
        self.script(program, &format!("/bin/cat <<'END'\n{output}END"))
    }

    /// The agent is killed when the child is dropped.
    pub fn start(&self) -> Result<Child> {
        let mut agent = Command::new(self.program());
        agent.args([
            "--config=agent.json",
            "--state=state/agent.json",
            "--sysfs=sys",
            "--check-every=500ms",
        ]);
        agent.current_dir(self.path("")).env("PATH", self.path("bin")).kill_on_drop(true);
        Ok(agent
            .stderr(File::options().create(true).append(true).open(self.path("log"))?)
            .spawn()?)
    }
}
