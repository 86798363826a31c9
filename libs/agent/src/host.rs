//! The machine, as the agent sees it.

use std::io;

use tokio::io::{AsyncRead, AsyncWrite};

use crate::cluster::System;
use crate::mounts::Mount;

/// Everything that the agent reads from its machine or does to it.
pub trait Host: System {
    type Screen: Screen;
    type Keyboard: Keyboard;
    type Download: Download;
    type Socket: AsyncRead + AsyncWrite + Send;

    /// The addresses of the Ethernet ports, as `aa:bb:cc:dd:ee:ff`.
    fn mac_addresses(&self) -> impl Future<Output = io::Result<Vec<String>>> + Send;

    fn gpus(&self) -> impl Future<Output = io::Result<Vec<Gpu>>> + Send;

    fn ib_ports(&self) -> impl Future<Output = io::Result<Vec<IbPort>>> + Send;

    /// Mends what can be mended, such as a stopped exporter, and lists what is still wrong.
    fn tend(&self, has_gpus: bool) -> impl Future<Output = Vec<String>> + Send;

    /// Returns when the inventory and health are worth another look.
    fn next_check(&self) -> impl Future<Output = ()> + Send;

    /// Tests the GPUs, and lists what failed.
    fn diagnose(&self, level: u8) -> impl Future<Output = io::Result<Vec<String>>> + Send;

    /// Stops the tenant's workloads, and returns once they have ended.
    fn drain(&self) -> impl Future<Output = io::Result<()>> + Send;

    /// The end of this boot's log. The agent cuts it to size.
    fn boot_log(&self) -> impl Future<Output = io::Result<String>> + Send;

    fn set_user(
        &self,
        name: &str,
        ssh_keys: &[String],
        withdrawn: &[String],
    ) -> impl Future<Output = io::Result<()>> + Send;

    /// Makes `key` the user's only one whose comment is `mark`. All other lines stay.
    fn set_marked_key(
        &self,
        user: &str,
        mark: &str,
        key: Option<&str>,
    ) -> impl Future<Output = io::Result<()>> + Send;

    /// Dials a port of the machine's own loopback.
    fn connect(&self, port: u16) -> impl Future<Output = io::Result<Self::Socket>> + Send;

    /// Every Lustre and NFS mount.
    fn mounts(&self) -> impl Future<Output = io::Result<Vec<Mount>>> + Send;

    /// Makes the mount point if need be.
    fn mount(&self, mount: &Mount) -> impl Future<Output = io::Result<()>> + Send;

    /// Succeeds even while the mount is in use, or its server refuses it.
    fn unmount(&self, target: &str) -> impl Future<Output = io::Result<()>> + Send;

    /// Starts the user's login shell. Dropping both halves hangs it up.
    fn open_terminal(
        &self,
        user: &str,
        size: Size,
    ) -> impl Future<Output = io::Result<(Self::Screen, Self::Keyboard)>> + Send;

    /// The installed agent.
    fn release(&self) -> Release;

    /// The program that the last upgrade replaced, if it is this release. The way back then needs no
    /// download, which the image's own release may not have.
    fn kept(&self, release: &Release) -> impl Future<Output = Option<Self::Download>> + Send;

    fn start_download(&self) -> impl Future<Output = io::Result<Self::Download>> + Send;

    /// Changes over to a download whose digest was checked. The agent is detached meanwhile, so that
    /// the new program can attach. After an error the old one is still installed.
    fn switch_to(
        &self,
        download: Self::Download,
        release: &Release,
    ) -> impl Future<Output = io::Result<()>> + Send;

    /// Called each time that the control plane has accepted the agent's stream.
    fn attached(&self) {}

    /// What [`Host::save`] last stored, if anything.
    fn load(&self, record: Record) -> impl Future<Output = io::Result<Option<String>>> + Send;

    /// Replaces the record atomically and durably, for root's eyes only.
    fn save(&self, record: Record, text: &str) -> impl Future<Output = io::Result<()>> + Send;
}

/// What the agent keeps across restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Record {
    /// The node's private key and certificate.
    Identity,
    /// The tasks that it has finished.
    Results,
    /// What is wished of each app instance, its secrets included.
    Apps,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpu {
    pub uuid: String,
    /// As `nvidia-smi` names it.
    pub model: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IbPort {
    /// As 16 lower-case hexadecimal digits.
    pub guid: String,
    pub link_up: bool,
}

/// A build of the agent.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
pub struct Release {
    pub version: String,
    /// In lower-case hexadecimal.
    pub sha256: String,
}

/// Where a release goes as it arrives, so that it is never whole in memory.
pub trait Download: Send {
    fn append(&mut self, chunk: &[u8]) -> impl Future<Output = io::Result<()>> + Send;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub columns: u16,
    pub rows: u16,
}

/// What comes out of a terminal.
pub trait Screen: Send {
    fn next(&mut self) -> impl Future<Output = io::Result<Shown>> + Send;
}

#[derive(Debug, PartialEq, Eq)]
pub enum Shown {
    Output(Vec<u8>),
    /// Comes last.
    Exit(i32),
}

/// What goes into a terminal.
pub trait Keyboard: Send {
    /// Waits while the terminal is full.
    fn write(&mut self, input: &[u8]) -> impl Future<Output = io::Result<()>> + Send;

    fn resize(&mut self, size: Size) -> io::Result<()>;
}
