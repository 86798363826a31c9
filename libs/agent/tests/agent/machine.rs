//! A host in memory.

use std::collections::HashMap;
use std::io::{self, ErrorKind::Unsupported};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use agent::cluster::{Command, Output, System};
use agent::mounts::Mount;
use agent::{Download, Gpu, Host, IbPort, Keyboard, Record, Release, Screen, Shown, Size};
use parking_lot::Mutex;
use pki::Leaf;

type Installed = (Release, Vec<u8>);

#[derive(Clone, Default)]
pub struct Machine {
    pub records: Arc<Mutex<HashMap<Record, String>>>,
    pub drains: Arc<AtomicU32>,
    pub installed: Arc<Mutex<Option<Installed>>>,
    pub stuck: bool,
}

pub struct Program(Vec<u8>);

pub enum NoTerminal {}

impl Machine {
    /// The `certificate` or the `roots` that the agent has stored.
    pub fn stored(&self, part: &str) -> String {
        let state: serde_json::Value = self.records.lock()[&Record::Identity].parse().unwrap();
        state["grant"][part].as_str().unwrap().to_owned()
    }

    pub fn certificate(&self) -> Leaf {
        Leaf::from_pem(&self.stored("certificate")).unwrap()
    }
}

impl System for Machine {
    async fn execute(&self, _: &Command) -> io::Result<Output> {
        Err(Unsupported.into())
    }

    async fn write_file(&self, _: &str, _: &str) -> io::Result<()> {
        Err(Unsupported.into())
    }

    async fn read_file(&self, _: &str, _: u64, _: usize) -> io::Result<Vec<u8>> {
        Err(Unsupported.into())
    }
}

impl Host for Machine {
    type Screen = NoTerminal;
    type Keyboard = NoTerminal;
    type Download = Program;
    type Socket = tokio::io::Empty;

    async fn mac_addresses(&self) -> io::Result<Vec<String>> {
        Ok(vec!["02:00:00:00:00:01".into()])
    }

    async fn gpus(&self) -> io::Result<Vec<Gpu>> {
        Ok(vec![Gpu { uuid: "GPU-1".into(), model: "H100".into() }])
    }

    async fn ib_ports(&self) -> io::Result<Vec<IbPort>> {
        Ok(Vec::new())
    }

    async fn tend(&self, _: bool) -> Vec<String> {
        Vec::new()
    }

    async fn next_check(&self) {
        std::future::pending().await
    }

    async fn diagnose(&self, _: u8) -> io::Result<Vec<String>> {
        Err(Unsupported.into())
    }

    async fn drain(&self) -> io::Result<()> {
        self.drains.fetch_add(1, SeqCst);
        if self.stuck { Err(io::Error::other("a job will not stop")) } else { Ok(()) }
    }

    async fn boot_log(&self) -> io::Result<String> {
        Err(Unsupported.into())
    }

    async fn set_user(&self, _: &str, _: &[String], _: &[String]) -> io::Result<()> {
        Err(Unsupported.into())
    }

    async fn set_marked_key(&self, _: &str, _: &str, _: Option<&str>) -> io::Result<()> {
        Err(Unsupported.into())
    }

    async fn connect(&self, _: u16) -> io::Result<Self::Socket> {
        Err(Unsupported.into())
    }

    async fn mounts(&self) -> io::Result<Vec<Mount>> {
        Err(Unsupported.into())
    }

    async fn mount(&self, _: &Mount) -> io::Result<()> {
        Err(Unsupported.into())
    }

    async fn unmount(&self, _: &str) -> io::Result<()> {
        Err(Unsupported.into())
    }

    async fn open_terminal(&self, _: &str, _: Size) -> io::Result<(NoTerminal, NoTerminal)> {
        Err(Unsupported.into())
    }

    fn release(&self) -> Release {
        let first = Release { version: "1".into(), sha256: "0".repeat(64) };
        self.installed.lock().clone().map_or(first, |(release, _)| release)
    }

    async fn kept(&self, _: &Release) -> Option<Program> {
        None
    }

    async fn start_download(&self) -> io::Result<Program> {
        Ok(Program(Vec::new()))
    }

    async fn switch_to(&self, Program(bytes): Program, release: &Release) -> io::Result<()> {
        *self.installed.lock() = Some((release.clone(), bytes));
        Ok(())
    }

    async fn load(&self, record: Record) -> io::Result<Option<String>> {
        Ok(self.records.lock().get(&record).cloned())
    }

    async fn save(&self, record: Record, text: &str) -> io::Result<()> {
        self.records.lock().insert(record, text.into());
        Ok(())
    }
}

impl Download for Program {
    async fn append(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.0.extend(chunk);
        Ok(())
    }
}

impl Screen for NoTerminal {
    async fn next(&mut self) -> io::Result<Shown> {
        match *self {}
    }
}

impl Keyboard for NoTerminal {
    async fn write(&mut self, _: &[u8]) -> io::Result<()> {
        match *self {}
    }

    fn resize(&mut self, _: Size) -> io::Result<()> {
        match *self {}
    }
}
