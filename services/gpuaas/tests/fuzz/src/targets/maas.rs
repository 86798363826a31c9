//! MAAS's list of machines, held against a plain reading of the same JSON.

use baremetal_manager::parsers::{Host, Status};
use domain::MacAddress;
use serde_json::Value;

use super::items;

pub fn accepts(input: &[u8]) -> bool {
    let reply = String::from_utf8_lossy(input);
    let Ok(hosts) = serde_json::from_str::<Vec<Host>>(&reply) else { return false };
    let Ok(plain) = reply.parse::<Value>() else { return false };
    assert_eq!(hosts.len(), items(&plain).len());
    for (host, plain) in hosts.iter().zip(items(&plain)).filter(|(_, it)| it.is_object()) {
        // Only these two let a machine be handed out, or count as erased.
        assert_eq!(host.status == Status::Ready, plain["status"] == 4);
        assert_eq!(host.status == Status::Erasing, plain["status"] == 14);
        assert_eq!(plain["system_id"], host.system_id);
        assert!(host.macs().len() <= items(&plain["interface_set"]).len());
        for mac in host.macs().into_iter().chain(host.boot_mac()) {
            assert_eq!(mac.as_str().to_uppercase().parse::<MacAddress>().ok(), Some(mac));
        }
        let listed = items(&plain["ip_addresses"]);
        assert!(host.ipv4_addresses().iter().all(|it| listed.contains(&it.to_string().into())));
    }
    !hosts.is_empty()
}
