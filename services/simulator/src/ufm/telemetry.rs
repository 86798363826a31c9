//! The ports' traffic counters, which have a listener of their own.

use std::fmt::Write;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use chrono::Utc;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::control::{Reply, find_machine};
use crate::http::{Routes, SiteState, parse_json};
use crate::inventory::{Guid, MachineId, STORAGE_GUIDS};
use crate::world::World;

const HEADER: &str = "timestamp,node_guid,port_guid,port_num,\
    PortXmitData,PortRcvData,PortXmitDataExtended,PortRcvDataExtended\n";
const BYTES_PER_WORD: u64 = 4;

/// One machine's counters.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Counters {
    /// Bytes, by port. Missing ports have sent nothing.
    sent: Vec<u64>,
    reading: Reading,
}

#[derive(Clone, Default, Deserialize, Serialize)]
enum Reading {
    #[default]
    Live,
    Garbled,
    Frozen {
        microseconds: i64,
        sent: Vec<u64>,
    },
}

pub fn routes() -> Routes {
    Routes::new().route("/csv/metrics", get(metrics))
}

async fn metrics(State(site): SiteState) -> impl IntoResponse {
    let (world, now) = (site.read(), Utc::now().timestamp_micros());
    let mut csv = HEADER.to_owned();
    for guid in STORAGE_GUIDS {
        write_row(&mut csv, now, guid, guid, Some(0));
    }
    let idle = Counters::default();
    for id in site.inventory.machines() {
        let counters = world.counters.get(&id).unwrap_or(&idle);
        let (time, sent) = match &counters.reading {
            Reading::Live => (now, Some(&counters.sent)),
            Reading::Garbled => (now, None),
            Reading::Frozen { microseconds, sent } => (*microseconds, Some(sent)),
        };
        for (port, guid) in linked_ports(&world, id) {
            let bytes = sent.map(|sent| sent.get(port).copied().unwrap_or(0));
            write_row(&mut csv, time, id.guids().next().unwrap_or(guid), guid, bytes);
        }
    }
    ([(CONTENT_TYPE, "text/csv")], csv)
}

fn linked_ports(world: &World, id: MachineId) -> impl Iterator<Item = (usize, Guid)> {
    id.guids().enumerate().filter(move |&(_, guid)| world.machine(id).has_link(id, guid))
}

/// A port receives as much as it sends, as in a collective, so adding both counts it twice.
fn write_row(csv: &mut String, time: i64, node: Guid, port: Guid, bytes: Option<u64>) {
    let [words, bytes] = [BYTES_PER_WORD, 1]
        .map(|unit| bytes.map_or_else(|| "N/A".to_owned(), |bytes| (bytes / unit).to_string()));
    // Writing to a string cannot fail.
    let _ = writeln!(csv, "{time},0x{node},0x{port},1,{words},{words},{bytes},{bytes}");
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Traffic {
    bytes: u64,
}

/// Spreads the bytes over the ports that have a link.
pub async fn send(State(site): SiteState, Path(id): Path<String>, body: Bytes) -> Reply {
    let id = find_machine(&site, &id)?;
    let Traffic { bytes } = parse_json(&body)?;
    let mut world = site.write();
    let ports = Vec::from_iter(linked_ports(&world, id).map(|(port, _)| port));
    let count = ports.len() as u64;
    let sent = &mut world.counters.get_or_insert_with(id, Counters::default).sent;
    sent.resize(id.guids().count(), 0);
    for (port, turn) in ports.into_iter().zip(0..) {
        sent[port] = sent[port].wrapping_add(bytes / count + u64::from(turn < bytes % count));
    }
    Ok(Json(json!({"sent": sent})))
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Disturbance {
    Reset,
    Garble,
    Freeze,
    Normal,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DisturbanceRequest {
    kind: Disturbance,
}

/// Traffic goes on being counted beneath a reading that is garbled or frozen.
pub async fn disturb(State(site): SiteState, Path(id): Path<String>, body: Bytes) -> Reply {
    let id = find_machine(&site, &id)?;
    let DisturbanceRequest { kind } = parse_json(&body)?;
    let mut world = site.write();
    let Counters { sent, reading } = world.counters.get_or_insert_with(id, Counters::default);
    match kind {
        Disturbance::Reset => sent.clear(),
        Disturbance::Garble => *reading = Reading::Garbled,
        Disturbance::Freeze if matches!(reading, Reading::Frozen { .. }) => {}
        Disturbance::Freeze => {
            let microseconds = Utc::now().timestamp_micros();
            *reading = Reading::Frozen { microseconds, sent: sent.clone() };
        }
        Disturbance::Normal => *reading = Reading::Live,
    }
    Ok(Json(json!({"kind": kind})))
}
