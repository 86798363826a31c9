//! What a header means.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Field {
    /// Taken as it stands, whether or not a survey has seen it.
    MachineId,
    /// The host name, system id or MAC address of a known machine.
    Hostname,
    MacAddress,
    Flavor,
    Switch,
    Ports,
    IbGuids,
    IbAddress,
    Rack,
    IbSwitch,
    NvlinkDomain,
    Bmc,
}

/// Each cell gets a copy of its column's number, and is told by its header.
const LONGEST_GROUP: usize = 8;
const LONGEST_HEADER: usize = 256;

/// Headers in lower case, without punctuation or numbering.
const HEADERS: [(Field, &str); 12] = [
    (Field::MachineId, "machineid systemid maasid maassystemid"),
    (
        Field::Hostname,
        "hostname host fqdn machine machinename node nodename server servername system device",
    ),
    (Field::MacAddress, "mac macs macaddr macaddress macaddresses bootmac pxemac ethmac nicmac"),
    (Field::Flavor, "flavor flavour instancetype machinetype nodetype"),
    (
        Field::Switch,
        "switch switches leaf leafs leaves leafswitch leafswitches tor torswitch ethswitch \
         ethernetswitch switchserial switchserialnumber leafserial leafswitchserial",
    ),
    (
        Field::Ports,
        "port ports switchport switchports leafport leafports leafswitchport torport ethport \
         ethernetport switchinterface uplink uplinks links cables",
    ),
    (
        Field::IbGuids,
        "guid guids ibguid ibguids portguid portguids ibportguid ibportguids infinibandguid \
         infinibandguids hcaguid mlxguid",
    ),
    (
        Field::IbAddress,
        "ibaddress ibip ibipaddress ipoib ipoibaddress infinibandaddress infinibandip",
    ),
    (Field::Rack, "rack rackid rackname racknumber rackno cabinet"),
    (
        Field::IbSwitch,
        "ibswitch ibleaf ibleafswitch ibleafgroup leafgroup infinibandswitch infinibandleaf",
    ),
    (Field::NvlinkDomain, "nvlinkdomain nvlink nvldomain nvlinkdomainid"),
    (
        Field::Bmc,
        "bmc bmcaddress bmcip bmcipaddress bmchost bmchostname bmcurl redfish redfishurl ipmi \
         ipmiip ipmiaddress idrac ilo",
    ),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub field: Field,
    /// The `1` of `Switch 1`, or the `a` of `Leaf A port`, which pairs a switch with its ports.
    pub group: String,
}

impl Column {
    pub fn named(header: &str) -> Option<Self> {
        if header.len() > LONGEST_HEADER {
            return None;
        }
        // A remark may follow, as in `Switch (serial)`, or a part of the name, as in `MAC (BMC)`.
        let (name, remark) = header.split_once('(').unwrap_or((header, ""));
        Self::exactly(header).or_else(|| {
            let is_other_port = ["bmc", "ib", "infiniband", "ipmi", "mgmt", "management", "oob"];
            let mut words = remark.split(|it: char| !it.is_alphanumeric());
            let qualifies = words.any(|word| is_other_port.contains(&&*word.to_lowercase()));
            Self::exactly(name).filter(|it| !qualifies || !it.field.is_about_ethernet())
        })
    }

    fn exactly(header: &str) -> Option<Self> {
        let (mut name, mut group) = (String::new(), String::new());
        for word in header.to_lowercase().split(|it: char| !it.is_alphanumeric()) {
            for letter in word.chars() {
                let numbers = letter.is_ascii_digit() || matches!(word, "a" | "b" | "c" | "d");
                if numbers { &mut group } else { &mut name }.push(letter);
            }
        }
        let known = HEADERS.iter().find(|(_, names)| names.split(' ').any(|it| it == name));
        known.filter(|_| group.len() <= LONGEST_GROUP).map(|&(field, _)| Self { field, group })
    }
}

impl Field {
    pub fn names_the_machine(self) -> bool {
        matches!(self, Self::MachineId | Self::Hostname | Self::MacAddress)
    }

    fn is_about_ethernet(self) -> bool {
        matches!(self, Self::MacAddress | Self::Switch | Self::Ports)
    }
}
