//! NDFC's lists of VRFs, networks and attachments, held against a plain reading of the same JSON.

use network_manager::parsers::{Attachments, Kind, Object, State};
use serde_json::Value;

use super::items;

pub fn accepts(input: &[u8]) -> bool {
    let reply = String::from_utf8_lossy(input);
    let Ok(plain) = reply.parse::<Value>() else { return false };
    objects(&plain) | attachments(&reply, &plain)
}

fn objects(plain: &Value) -> bool {
    let mut any = false;
    for listed in items(plain) {
        for (kind, id) in [(Kind::Vrf, "vrfId"), (Kind::Network, "networkId")] {
            let Some(vni) = Object::read(kind, listed).vni else { continue };
            // One that was cut to size would pass for another tenant's.
            let written = listed[id].as_u64().or_else(|| listed[id].as_str()?.parse().ok());
            assert_eq!(written, Some(vni.0.into()));
            any = true;
        }
    }
    any
}

fn attachments(reply: &str, plain: &Value) -> bool {
    let Ok(listed) = serde_json::from_str(reply) else { return false };
    let mut found = Attachments::default();
    found.add(listed);
    for listed in items(plain) {
        let name = listed["networkName"].as_str().or(listed["vrfName"].as_str());
        for entry in items(&listed["lanAttachList"]) {
            let Some(switch) = entry["switchSerialNo"].as_str() else { continue };
            let attachment = found.get(name.unwrap_or_default(), switch).expect("each is read");
            if attachment.state != State::InForce {
                continue;
            }
            // What is in force is believed: a port that is not in it has left the network.
            assert_eq!(entry["isLanAttached"], attachment.attached);
            assert_eq!(
                entry["lanAttachState"],
                if attachment.attached { "DEPLOYED" } else { "NA" }
            );
            let ports = entry["portNames"].as_str().unwrap_or_default();
            if attachment.attached && !ports.contains('(') {
                let mut ports = ports.split(',').map(str::trim).filter(|port| !port.is_empty());
                assert!(ports.all(|port| attachment.ports.contains(port)));
            }
        }
    }
    found.any(|_| true)
}
