//! The host's inventory and health.

use std::convert::Infallible;
use std::io;

use proto::agent::v1::{Gpu, HostStatus, IbPort, Inventory};
use tokio::sync::watch;

use crate::{Host, Release};

const MOST_LINES: usize = 32;
const LONGEST_LINE: usize = 240;

/// Empty until the first look at the host has ended.
pub type Latest = watch::Sender<Option<HostStatus>>;

pub async fn keep_current(latest: &Latest, host: &impl Host) -> Infallible {
    loop {
        let status = Some(Box::pin(look(host)).await);
        if *latest.borrow() != status {
            latest.send_replace(status);
        }
        host.next_check().await;
    }
}

async fn look(host: &impl Host) -> HostStatus {
    let (inventory, mut problems) = inventory(host).await;
    problems.extend(host.tend(!inventory.gpus.is_empty()).await);
    let Release { version, sha256 } = host.release();
    HostStatus {
        agent_version: version,
        agent_sha256: sha256,
        inventory: Some(inventory),
        problems: brief(problems),
    }
}

/// As much as can be had, and why the rest cannot.
pub async fn inventory(host: &impl Host) -> (Inventory, Vec<String>) {
    fn or_note<T>(listed: io::Result<Vec<T>>, what: &str, notes: &mut Vec<String>) -> Vec<T> {
        listed.unwrap_or_else(|error| {
            notes.push(format!("cannot list the {what}: {error}"));
            Vec::new()
        })
    }
    let mut notes = Vec::new();
    let mac_addresses = or_note(host.mac_addresses().await, "network ports", &mut notes);
    let gpus = or_note(host.gpus().await, "GPUs", &mut notes);
    let ports = or_note(host.ib_ports().await, "InfiniBand ports", &mut notes);
    (to_wire(mac_addresses, gpus, ports), notes)
}

pub fn to_wire(
    mac_addresses: Vec<String>,
    gpus: Vec<crate::Gpu>,
    ports: Vec<crate::IbPort>,
) -> Inventory {
    let gpus = gpus.into_iter().map(|it| Gpu { uuid: it.uuid, model: it.model });
    let ports = ports.into_iter().map(|it| IbPort { guid: it.guid, link_up: it.link_up });
    Inventory { mac_addresses, gpus: gpus.collect(), ib_ports: ports.collect() }
}

/// Programs can complain at any length.
pub fn brief(lines: Vec<String>) -> Vec<String> {
    lines.iter().take(MOST_LINES).map(|line| one_line(line, LONGEST_LINE)).collect()
}

/// Without control characters, and cut to size.
pub fn one_line(text: &str, most_bytes: usize) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let mut line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    line.truncate(line.floor_char_boundary(most_bytes));
    line
}
