//! Loopback TCP ports for many stacks at once.
//!
//! A port is chosen long before a child binds it, and is unbound again while that child restarts.
//! To keep others off it meanwhile, we hold the UDP port of the same number: that claim is visible
//! to every process and user, needs no file, and ends with its holder.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::RangeInclusive;
use std::time::Duration;
use std::{fs, iter};

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep};

/// Above the ports that well-known programs want.
const CANDIDATES: RangeInclusive<u16> = 10_240..=u16::MAX;

/// How long the children of a stack that was just killed get to let go of their ports.
const PATIENCE: Duration = Duration::from_secs(2);

/// A TCP port on 127.0.0.1 that no other stack will choose while this value lives.
#[derive(Debug)]
#[must_use = "another stack may take the port once this is dropped"]
pub struct Port {
    number: u16,
    _claim: UdpSocket,
}

impl Port {
    pub fn number(&self) -> u16 {
        self.number
    }

    fn claim(number: u16) -> io::Result<Self> {
        let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number))?;
        try_listen(number)?;
        Ok(Self { number, _claim: claim })
    }
}

/// Picks a free port outside the range from which the kernel serves outgoing connections.
pub fn pick() -> Result<Port> {
    let ephemeral = ephemeral_range();
    iter::repeat_with(|| fastrand::u16(CANDIDATES))
        .take(10_000)
        .filter(|number| !ephemeral.contains(number))
        .find_map(|number| Port::claim(number).ok())
        .with_context(|| format!("no loopback port is free outside {ephemeral:?}"))
}

/// Reserves a given port, or fails with an error that names it and its `purpose`.
pub async fn reserve(number: u16, purpose: &str) -> Result<Port> {
    patiently(number, purpose, Port::claim).await
}

/// Checks that nothing listens on a port, whoever has reserved it.
pub async fn ensure_free(number: u16, purpose: &str) -> Result<()> {
    patiently(number, purpose, try_listen).await
}

async fn patiently<T>(number: u16, purpose: &str, bind: fn(u16) -> io::Result<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match bind(number) {
            Err(error) if error.kind() == ErrorKind::AddrInUse && Instant::now() < deadline => {
                sleep(Duration::from_millis(20)).await;
            }
            outcome => {
                return outcome.with_context(|| format!("port {number} ({purpose}) is not free"));
            }
        }
    }
}

fn try_listen(number: u16) -> io::Result<()> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, number)).map(drop)
}

fn ephemeral_range() -> RangeInclusive<u16> {
    let setting = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let mut bounds = setting.split_whitespace().map(str::parse);
    match (bounds.next(), bounds.next()) {
        // A host tuned to use every port leaves nothing to avoid.
        (Some(Ok(low)), Some(Ok(high))) if low > *CANDIDATES.start() => low..=high,
        _ => 32_768..=u16::MAX,
    }
}
