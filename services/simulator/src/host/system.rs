//! A simulated machine, as its agent sees it.

use std::io;
use std::sync::Arc;

use agent::mounts::Mount;
use agent::{Download, Gpu, Host, IbPort, Record, Release, Size};
use tokio::io::DuplexStream;

use super::shell::{self, Keyboard, Screen};
use super::{Disk, MachineFault, Wiring, echo};
use crate::inventory::{GPU_MODEL, Guid, MachineId};
use crate::lustre;
use crate::world::Site;

/// The accounts that the image and cloud-init make.
const BUILT_IN_USERS: [&str; 2] = ["root", "ubuntu"];

/// The agent that the image holds.
pub fn preinstalled() -> Release {
    Release { version: env!("CARGO_PKG_VERSION").into(), sha256: "0".repeat(64) }
}

pub struct SimulatedHost {
    pub site: Arc<Site>,
    pub id: MachineId,
    pub(super) wiring: Arc<Wiring>,
}

impl SimulatedHost {
    /// An agent that has just lost power must not write to the next tenant's disk.
    pub fn write<T>(&self, change: impl FnOnce(&mut Disk) -> T) -> io::Result<T> {
        let mut world = self.site.write();
        let disk = world.machine_mut(self.id).disk.as_mut();
        disk.filter(|_| !self.wiring.power.is_cancelled()).map(change).ok_or_else(off)
    }

    pub fn read<T>(&self, look: impl FnOnce(&Disk) -> T) -> io::Result<T> {
        let world = self.site.read();
        let disk = world.machine(self.id).disk.as_ref();
        disk.filter(|_| !self.wiring.power.is_cancelled()).map(look).ok_or_else(off)
    }

    pub fn has(&self, fault: MachineFault) -> bool {
        self.site.read().machine(self.id).fault == fault
    }

    fn xid(&self) -> Option<u32> {
        self.site.read().machine(self.id).xid
    }
}

fn off() -> io::Error {
    io::Error::other("the machine is off")
}

/// The start of a release, which is all that decides whether it works.
#[derive(Default)]
pub struct Head(Vec<u8>);

impl Download for Head {
    async fn append(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.0.extend(chunk.iter().take(4096 - self.0.len()));
        Ok(())
    }
}

impl Host for SimulatedHost {
    type Screen = Screen;
    type Keyboard = Keyboard;
    type Download = Head;
    type Socket = DuplexStream;

    async fn mac_addresses(&self) -> io::Result<Vec<String>> {
        Ok(self.site.read().mac_addresses(self.id).into())
    }

    async fn gpus(&self) -> io::Result<Vec<Gpu>> {
        let working = self.id.gpu_uuids().skip(self.has(MachineFault::GpuMissing).into());
        Ok(working.map(|uuid| Gpu { uuid, model: GPU_MODEL.into() }).collect())
    }

    async fn ib_ports(&self) -> io::Result<Vec<IbPort>> {
        let world = self.site.read();
        let port = |guid: Guid| IbPort {
            guid: guid.to_string(),
            link_up: world.machine(self.id).has_link(self.id, guid),
        };
        Ok(self.id.guids().map(port).collect())
    }

    async fn tend(&self, _has_gpus: bool) -> Vec<String> {
        self.xid()
            .map(|xid| format!("the GPU at 0000:18:00 raised XID {xid}"))
            .into_iter()
            .collect()
    }

    async fn next_check(&self) {
        self.wiring.changed.notified().await;
    }

    async fn diagnose(&self, _level: u8) -> io::Result<Vec<String>> {
        let failure = self.xid().map(|xid| format!("software failed on GPU 0: XID {xid} detected"));
        Ok(failure.into_iter().collect())
    }

    async fn drain(&self) -> io::Result<()> {
        self.write(|disk| disk.drained = true)
    }

    async fn boot_log(&self) -> io::Result<String> {
        let (boots, agent) = self.read(|disk| (disk.system.boots, disk.agent()))?;
        let mut lines = vec![
            format!("kernel: Linux version 6.8.0 (simulated), boot {boots}"),
            "cloud-init: Cloud-init finished".into(),
            format!("systemd: Started gpuaas-agent.service, version {}", agent.version),
        ];
        lines.extend(self.xid().map(|xid| format!("kernel: NVRM: Xid (PCI:0000:18:00): {xid}")));
        Ok(lines.iter().map(|line| format!("{} {line}\n", self.id.hostname())).collect())
    }

    async fn set_user(
        &self,
        name: &str,
        ssh_keys: &[String],
        withdrawn: &[String],
    ) -> io::Result<()> {
        self.write(|disk| {
            let keys = disk.system.users.entry(name.into()).or_default();
            keys.retain(|key| !withdrawn.contains(key) && !ssh_keys.contains(key));
            keys.extend_from_slice(ssh_keys);
        })
    }

    async fn set_marked_key(&self, user: &str, mark: &str, key: Option<&str>) -> io::Result<()> {
        self.write(|disk| {
            let keys = disk.system.users.entry(user.into()).or_default();
            keys.retain(|line| !line.ends_with(&format!(" {mark}")));
            keys.extend(key.map(|key| format!("{key} {mark}")));
        })
    }

    async fn connect(&self, port: u16) -> io::Result<DuplexStream> {
        let container = self.read(|disk| disk.docker.listener(port).map(str::to_owned))?;
        container.map(echo::connect).ok_or_else(|| io::ErrorKind::ConnectionRefused.into())
    }

    async fn mounts(&self) -> io::Result<Vec<Mount>> {
        self.read(|disk| disk.system.mounts.values().cloned().collect())
    }

    async fn mount(&self, mount: &Mount) -> io::Result<()> {
        lustre::admit_mount(&self.site.read(), self.id, &mount.source).map_err(io::Error::other)?;
        self.write(|disk| drop(disk.system.mounts.insert(mount.target.clone(), mount.clone())))
    }

    async fn unmount(&self, target: &str) -> io::Result<()> {
        self.write(|disk| drop(disk.system.mounts.remove(target)))
    }

    async fn open_terminal(&self, user: &str, size: Size) -> io::Result<(Screen, Keyboard)> {
        if BUILT_IN_USERS.contains(&user)
            || self.read(|disk| disk.system.users.contains_key(user))?
        {
            Ok(shell::open(user, self.id, size))
        } else {
            Err(io::Error::other(format!("there is no user {user}")))
        }
    }

    fn release(&self) -> Release {
        self.read(Disk::agent).unwrap_or_else(|_| preinstalled())
    }

    async fn kept(&self, release: &Release) -> Option<Head> {
        let previous = self.read(|disk| disk.system.previous.clone()).ok()??;
        (previous.sha256 == release.sha256).then(Head::default)
    }

    async fn start_download(&self) -> io::Result<Head> {
        Ok(Head::default())
    }

    async fn switch_to(&self, Head(head): Head, release: &Release) -> io::Result<()> {
        if String::from_utf8_lossy(&head).contains("broken") || self.has(MachineFault::NoUpgrade) {
            return Err(io::Error::other("it ended with exit status: 1"));
        }
        self.write(|disk| {
            disk.system.previous = Some(disk.agent());
            disk.system.upgrade = Some(release.clone());
        })?;
        self.site.journal.flushed().await;
        Ok(())
    }

    async fn load(&self, record: Record) -> io::Result<Option<String>> {
        self.read(|disk| match record {
            Record::Identity => disk.agent_state.as_deref().map(str::to_owned),
            Record::Results => disk.system.task_results.as_deref().map(str::to_owned),
            Record::Apps => disk.system.apps.as_deref().map(str::to_owned),
        })
    }

    async fn save(&self, record: Record, text: &str) -> io::Result<()> {
        self.write(|disk| match record {
            Record::Identity => disk.agent_state = Some(text.into()),
            Record::Results => disk.system.task_results = Some(text.into()),
            Record::Apps => disk.system.apps = Some(text.into()),
        })?;
        self.site.journal.flushed().await;
        Ok(())
    }
}
