//! The programs and files that the agent's tasks find on a machine. A command that is not known
//! here fails.

use std::io::{self, ErrorKind};

use agent::cluster::{Command, Output, Program, System};
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::api::Client;
use super::etcd::Unhealthy;
use super::{Installation, Kubelet, version};
use crate::host::SimulatedHost;

pub(super) const ADMIN_CONFIG: &str = "/etc/kubernetes/admin.conf";

impl System for SimulatedHost {
    async fn execute(&self, command: &Command) -> io::Result<Output> {
        let (words, input) =
            (&Vec::from_iter(command.arguments.iter().map(String::as_str)), &command.input);
        let run = async {
            match command.program {
                Program::Docker => self.docker(words).await,
                Program::Kubeadm => self.kubeadm(words).await,
                Program::Kubectl => self.kubectl(words, input).await,
                Program::Helm => self.helm(words, input).await,
                Program::Etcdctl => self.etcdctl(words).await,
                program => self.utility(program, words).map(|()| String::new()),
            }
        };
        Ok(match tokio::time::timeout(command.limit, Box::pin(run)).await? {
            Ok(stdout) => Output { success: true, stdout, stderr: String::new() },
            Err(error) => {
                let stdout =
                    error.downcast_ref::<Unhealthy>().map(|it| it.0.clone()).unwrap_or_default();
                Output { success: false, stdout, stderr: format!("{error:#}") }
            }
        })
    }

    async fn write_file(&self, path: &str, text: &str) -> io::Result<()> {
        self.write(|disk| drop(disk.kubernetes.files.insert(path.into(), text.into())))
    }

    async fn read_file(&self, path: &str, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let read = |Installation { files, snapshot, .. }: &Installation| {
            let snapshot = snapshot
                .as_ref()
                .filter(|(its_path, _)| its_path == path)
                .map(|(_, bytes)| &**bytes);
            let rest = snapshot
                .or(files.get(path).map(|text| text.as_bytes()))?
                .get(offset as usize..)
                .unwrap_or_default();
            Some(rest[..rest.len().min(length)].to_vec())
        };
        self.read(|disk| read(&disk.kubernetes))?.ok_or_else(|| ErrorKind::NotFound.into())
    }
}

impl SimulatedHost {
    fn utility(&self, program: Program, words: &[&str]) -> Result<()> {
        match (program, words) {
            (Program::Findmnt, ["--mountpoint", path]) => {
                ensure!(self.read(|disk| disk.mount_at(path).is_some())?, "")
            }
            (Program::Mkdir, ["--parents", "--mode=1777", path])
            | (Program::Setpriv, [_, _, "--clear-groups", "mkdir", "--parents", _, path]) => {
                ensure!(path.starts_with('/'), "the path is relative")
            }
            _ => self.install(|installation| installation.utility(program, words))?,
        }
        Ok(())
    }

    pub(super) fn install<T>(
        &self,
        change: impl FnOnce(&mut Installation) -> Result<T>,
    ) -> Result<T> {
        self.write(|disk| {
            disk.kubernetes.cluster().inspect(|cluster| self.site.api_servers.wake(cluster));
            change(&mut disk.kubernetes)
        })?
    }

    pub(super) fn installation(&self) -> Result<Installation> {
        Ok(self.read(|disk| disk.kubernetes.clone())?)
    }

    /// Only a node of the control plane has `admin.conf`, and etcd's certificates.
    pub(super) fn seat(&self) -> Result<Kubelet> {
        let kubelet = self
            .read(|disk| disk.kubernetes.kubelet.clone())?
            .filter(|it| it.control_plane.is_some());
        kubelet.with_context(|| format!("error: stat {ADMIN_CONFIG}: no such file or directory"))
    }

    pub(super) async fn administrator(&self) -> Result<Client> {
        let cluster = self.seat()?.cluster;
        self.site.read().serving(&cluster)?;
        Client::of(&self.site, &cluster).await
    }
}

impl Installation {
    fn utility(&mut self, program: Program, words: &[&str]) -> Result<()> {
        match (program, words) {
            (Program::Rm, ["--force", path]) => {
                self.files.remove(*path);
                self.snapshot.take_if(|(its_path, _)| its_path == path);
            }
            (Program::AptGet, ["update"]) => {
                let minor =
                    |line: &str| line.split_once("/v1.")?.1.split_once("/deb/ /")?.0.parse().ok();
                let repository = self.under("/etc/apt/sources.list.d/").find_map(minor);
                self.repository = repository;
            }
            (
                Program::AptGet,
                [
                    "install",
                    "--yes",
                    "--allow-change-held-packages",
                    "--allow-downgrades",
                    wanted @ ..,
                ],
            ) => {
                for (name, pattern) in
                    wanted.iter().map(|it| it.split_once('=').unwrap_or((it, "")))
                {
                    // Each minor version has a repository of its own, and each package a revision.
                    let found = pattern.strip_suffix("-*").and_then(|it| version(it).ok());
                    let found = found.filter(|it| Some(it.0) == self.repository);
                    self.packages.insert(
                        name.into(),
                        found.with_context(|| {
                            format!("E: Version '{pattern}' for '{name}' was not found")
                        })?,
                    );
                }
            }
            (Program::AptMark, ["hold", names @ ..]) => {
                names.iter().try_for_each(|name| self.package(name).map(drop))?
            }
            (Program::Sysctl, ["--system"]) => {
                let forwards = self
                    .under("/etc/sysctl.d/")
                    .flat_map(str::lines)
                    .any(|it| it == "net.ipv4.ip_forward = 1");
                self.forwards = forwards;
            }
            (Program::Netplan, ["apply"]) => {
                let plans = self
                    .under("/etc/netplan/")
                    .map(serde_json::from_str)
                    .collect::<Result<Vec<Value>, _>>()?;
                let vlans =
                    plans.iter().filter_map(|plan| plan["network"]["vlans"].as_object()).flatten();
                self.vlans = vlans
                    .filter_map(|(name, vlan)| {
                        Some((name.clone(), vlan["id"].as_u64()?.try_into().ok()?))
                    })
                    .collect();
            }
            (Program::Systemctl, ["daemon-reload"]) => {}
            (Program::Systemctl, ["enable", "--now", "containerd", "kubelet"]) => {
                self.runs_containerd = self.package("kubelet").map(|_| true)?
            }
            (Program::Systemctl, ["restart", "kubelet"]) => {
                let installed = self.package("kubelet")?;
                self.kubelet.iter_mut().for_each(|kubelet| kubelet.version = installed);
            }
            _ => return unknown(words),
        }
        Ok(())
    }

    pub(super) fn package(&self, name: &str) -> Result<super::Version> {
        self.packages.get(name).copied().with_context(|| format!("{name}: command not found"))
    }

    fn under<'a>(&'a self, dir: &'a str) -> impl Iterator<Item = &'a str> {
        self.files.iter().filter(move |(path, _)| path.starts_with(dir)).map(|(_, text)| &**text)
    }
}

pub(super) fn unknown<T>(words: &[&str]) -> Result<T> {
    bail!("the simulator does not know the arguments {words:?}")
}
