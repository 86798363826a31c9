//! A BMC's resources, in one object: `system`, `manager`, `processors`, `firmware` and `links`.

use std::sync::LazyLock;

use baremetal_manager::parsers::{Bmc, hardware};
use reqwest::Client;
use serde_json::Value;
use url::Url;

use super::{assert_one_line, items};

/// It sends nothing.
static CLIENT: LazyLock<Client> =
    LazyLock::new(|| Client::builder().tls_certs_only([]).build().unwrap());

pub fn accepts(input: &[u8]) -> bool {
    let Ok(all) = String::from_utf8_lossy(input).parse::<Value>() else { return false };
    items(&all["links"]).iter().filter_map(Value::as_str).for_each(link);

    let gpus = items(&all["processors"]).iter().filter_map(hardware::gpu).collect();
    // A collection with more is refused as it is fetched.
    let components = items(&all["firmware"]).chunks(512).next().unwrap_or_default();
    let found = hardware::describe(&all["system"], &all["manager"], gpus, components);
    assert!(found.firmware.keys().all(|key| !key.is_empty() && !key.starts_with('$')));
    let of_gpus = found.gpus.iter().flat_map(|it| [&it.slot, &it.model, &it.serial_number]);
    let of_firmware = found.firmware.iter().flat_map(|(name, version)| [name, version]);
    let own = [&found.manufacturer, &found.model, &found.serial_number, &found.bmc_version];
    of_gpus.chain(of_firmware).chain(own).for_each(|text| assert_one_line(text, 128));
    !found.gpus.is_empty()
}

/// Requests carry the password, and behind a proxy the next path is another machine's BMC.
fn link(link: &str) {
    let bmc = Url::parse("https://proxy.invalid/bmc-7/").unwrap();
    if let Ok(url) = Bmc::new(&CLIENT, &bmc).resolve(link) {
        assert_eq!(url.origin(), bmc.origin());
        assert!(url.path().starts_with("/bmc-7/redfish/") && !url.path().contains("/../"), "{url}");
    }
}
