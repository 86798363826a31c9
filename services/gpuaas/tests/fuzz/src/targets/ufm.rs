//! UFM's list of partitions, and its table of counters.

use std::{collections::HashMap, num::NonZeroU64};

use network_manager::parsers::{Subnet, samples};
use serde_json::Value;

use super::items;

pub fn accepts_partitions(input: &[u8]) -> bool {
    let reply = String::from_utf8_lossy(input);
    let Ok(Ok(subnet)) = serde_json::from_str(&reply).map(|listed| Subnet::read(listed, true))
    else {
        return false;
    };
    let Ok(plain) = serde_json::from_str::<HashMap<String, Value>>(&reply) else { return false };
    for (key, listed) in plain.iter().filter(|(_, listed)| listed.is_object()) {
        let pkey = number(key).expect("each key is read") & 0x7fff;
        if pkey == 0x7fff {
            assert!(!subnet.default_is_limited || listed["membership"] == "limited");
            continue;
        }
        let (_, members) = subnet.partitions.iter().find(|it| u64::from(it.0.0) == pkey).unwrap();
        // A port that goes unread passes for one that has left the tenant's partition.
        for guid in items(&listed["guids"]).iter().filter_map(|port| port["guid"].as_str()) {
            let guid = format!("{:016x}", number(guid).expect("each port is read"));
            assert!(members.contains(&guid.parse().unwrap()));
        }
    }
    !subnet.partitions.is_empty()
}

pub fn accepts_counters(input: &[u8]) -> bool {
    let table = String::from_utf8_lossy(input);
    let read = |table: &str| samples(table, "PortXmitDataExtended", NonZeroU64::new(4).unwrap());
    let Ok(found) = read(&table) else { return false };
    assert!(found.len() <= table.matches(['\r', '\n']).count());

    let rows = found.iter().map(|(guid, sample)| {
        format!("{},0x{guid},{}\n", sample.bytes / 4, sample.at.timestamp_micros())
    });
    let again = format!("PortXmitDataExtended,port_guid,timestamp\n{}", String::from_iter(rows));
    assert_eq!(read(&again).unwrap(), found);
    !found.is_empty()
}

fn number(hex: &str) -> Option<u64> {
    u64::from_str_radix(hex.trim().to_ascii_lowercase().trim_start_matches("0x"), 16).ok()
}
