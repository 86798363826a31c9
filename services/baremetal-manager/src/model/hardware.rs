//! What a machine is, and where.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use domain::{
    Error, FlavorName, MacAddress, MachineId, Port, PortGuid, Result,
    time::{self, Time},
};
use proto::{agent::v1::IbPort, baremetal::v1 as api, common::v1::SwitchPort};
use serde::{Deserialize, Serialize};
use url::Url;

/// What an operator registers.
#[derive(Clone, Debug, PartialEq)]
pub struct Details {
    pub id: MachineId,
    pub flavor: FlavorName,
    pub cabling: Cabling,
    pub topology: Topology,
    pub mac_address: Option<MacAddress>,
    pub bmc: Option<Url>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cabling {
    pub ports: Vec<Port>,
    pub ib_guids: Vec<PortGuid>,
    pub ib_address: Option<Ipv4Addr>,
}

/// What is not known is empty. It sorts neighbours together.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Topology {
    pub ib_switch: String,
    pub rack: String,
    pub nvlink_domain: String,
}

/// What a BMC says.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    pub manufacturer: String,
    pub model: String,
    pub serial_number: String,
    pub bios_version: String,
    pub bmc_version: String,
    pub gpus: Vec<GpuPart>,
    #[serde(with = "as_pairs")]
    pub firmware: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuPart {
    pub slot: String,
    pub model: String,
    pub serial_number: String,
    pub firmware_version: String,
}

/// A time of maintenance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    /// From here on the machine is not offered.
    pub withheld_from: Time,
    pub starts_at: Time,
    pub ends_at: Time,
    pub reason: String,
}

impl Details {
    /// Takes a host name or an address too. No error quotes it, since it may hold a password.
    pub fn parse_bmc(field: &str, text: &str) -> Result<Url> {
        let text = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
        let text = text.trim_end_matches('/').trim_end_matches("/redfish/v1");
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && !url.authority().contains('@')
                && url.query().is_none()
        };
        let url = Url::parse(text).ok().filter(|url| text.len() <= 256 && is_plain(url));
        url.ok_or_else(|| {
            Error::invalid(field, "must be a host name, an address, or a URL without credentials")
        })
    }

    /// Each field by its name in the API, as text.
    pub fn fields(&self) -> [(&'static str, String); 9] {
        let Topology { ib_switch, rack, nvlink_domain } = self.topology.clone();
        let ports = self.cabling.ports.iter().map(|port| format!("{}:{}", port.switch, port.name));
        [
            ("flavor", self.flavor.to_string()),
            ("ports", Vec::from_iter(ports).join(" ")),
            ("ib_guids", self.cabling.guids().join(" ")),
            ("ib_address", self.cabling.address()),
            ("rack", rack),
            ("ib_switch", ib_switch),
            ("nvlink_domain", nvlink_domain),
            ("mac_address", self.mac_address.clone().map(String::from).unwrap_or_default()),
            ("bmc", self.bmc.clone().map(String::from).unwrap_or_default()),
        ]
    }
}

impl Cabling {
    pub const MAX_PORTS: usize = 32;

    /// Puts it in the one order in which cablings are compared.
    pub fn checked(mut self, field: &str) -> Result<Self> {
        if self.ports.is_empty() || self.is_too_large() {
            return Err(Self::wrong_size(field));
        }
        self.ports.sort();
        self.ib_guids.sort();
        Ok(self)
    }

    pub fn is_too_large(&self) -> bool {
        self.ports.len().max(self.ib_guids.len()) > Self::MAX_PORTS
    }

    pub fn wrong_size(field: &str) -> Error {
        let most = Self::MAX_PORTS;
        let problem = format!("a machine has 1 to {most} switch ports, and as many GUIDs at most");
        Error::invalid(field, problem)
    }

    pub fn switch_ports(&self) -> Vec<SwitchPort> {
        self.ports
            .iter()
            .cloned()
            .map(|Port { switch, name: port }| SwitchPort { switch, port })
            .collect()
    }

    pub fn guids(&self) -> Vec<String> {
        self.ib_guids.iter().map(PortGuid::to_string).collect()
    }

    /// Each thing that no other machine may have, in words.
    pub fn parts(&self) -> impl Iterator<Item = String> {
        (self.ports.iter().map(Port::to_string))
            .chain(self.ib_guids.iter().map(|guid| format!("GUID {guid}")))
            .chain(self.ib_address.iter().map(|address| format!("address {address}")))
    }

    /// Each InfiniBand port that an agent does not find up.
    pub fn dead_links(&self, found: &[IbPort]) -> impl Iterator<Item = String> {
        self.ib_guids.iter().filter_map(|guid| {
            match found.iter().find(|it| it.guid == guid.as_str()) {
                Some(port) if port.link_up => None,
                Some(_) => Some(format!("InfiniBand port {guid} is down")),
                None => Some(format!("the machine has no InfiniBand port {guid}")),
            }
        })
    }

    pub fn address(&self) -> String {
        self.ib_address.map(|address| address.to_string()).unwrap_or_default()
    }
}

impl Topology {
    /// In lower case, so that two spellings of a rack are not two racks.
    pub fn parse_label(field: &str, text: &str) -> Result<String> {
        let label = text.trim().to_lowercase();
        if label.len() > 64 || label.contains(char::is_control) {
            return Err(Error::invalid(field, "must be one line of at most 64 characters"));
        }
        Ok(label)
    }

    pub fn group(&self, by: api::PlacementGroup) -> &str {
        match by {
            api::PlacementGroup::Unspecified | api::PlacementGroup::IbSwitch => &self.ib_switch,
            api::PlacementGroup::NvlinkDomain => &self.nvlink_domain,
            api::PlacementGroup::Rack => &self.rack,
        }
    }

    pub fn view(&self) -> api::Topology {
        let Self { ib_switch, rack, nvlink_domain } = self.clone();
        api::Topology { rack, ib_switch, nvlink_domain }
    }
}

impl Hardware {
    /// Each serial number and version that differs, if any does.
    pub fn changes_since(&self, earlier: &Self) -> Option<String> {
        let (before, after) = (earlier.facts(), self.facts());
        let names: BTreeSet<_> = before.keys().chain(after.keys()).collect();
        let change = |name: &String| {
            let [old, new] =
                [&before, &after].map(|facts| facts.get(name).copied().unwrap_or("nothing"));
            (old != new).then(|| format!("{name} went from {old} to {new}"))
        };
        let changes: Vec<_> = names.into_iter().filter_map(change).collect();
        (!changes.is_empty()).then(|| changes.join("; "))
    }

    fn facts(&self) -> BTreeMap<String, &str> {
        let own = [
            ("serial number", &self.serial_number),
            ("BIOS", &self.bios_version),
            ("BMC", &self.bmc_version),
        ];
        let gpus = self.gpus.iter().flat_map(
            |GpuPart { slot, serial_number, firmware_version, .. }| {
                [(slot.clone(), serial_number), (format!("{slot}'s firmware"), firmware_version)]
            },
        );
        let firmware = self.firmware.iter().map(|(name, version)| (name.clone(), version));
        let all = own
            .map(|(name, value)| (name.to_owned(), value))
            .into_iter()
            .chain(gpus)
            .chain(firmware);
        all.map(|(name, value)| (name, value.as_str())).collect()
    }

    pub fn view(&self) -> api::Hardware {
        let Self { manufacturer, model, serial_number, bios_version, bmc_version, gpus, firmware } =
            self.clone();
        let gpu = |GpuPart { slot, model, serial_number, firmware_version }| api::GpuPart {
            slot,
            model,
            serial_number,
            firmware_version,
        };
        let gpus = gpus.into_iter().map(gpu).collect();
        api::Hardware {
            manufacturer,
            model,
            serial_number,
            bios_version,
            bmc_version,
            gpus,
            firmware,
        }
    }
}

impl Window {
    pub fn is_over(&self) -> bool {
        self.ends_at <= time::now()
    }

    pub fn view(&self) -> Option<api::MaintenanceWindow> {
        (!self.is_over()).then(|| api::MaintenanceWindow {
            starts_at: Some(proto::time::encode(self.starts_at)),
            ends_at: Some(proto::time::encode(self.ends_at)),
            reason: self.reason.clone(),
        })
    }
}

/// A BMC's names need not be fit for keys in MongoDB.
mod as_pairs {
    use serde::{Deserializer, Serializer};

    use super::{BTreeMap, Deserialize};

    type Map = BTreeMap<String, String>;

    pub fn serialize<S: Serializer>(map: &Map, output: S) -> Result<S::Ok, S::Error> {
        output.collect_seq(map)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Map, D::Error> {
        Vec::deserialize(input).map(Map::from_iter::<Vec<(String, String)>>)
    }
}
