//! NDFC's JSON, whose requests and replies name the same things differently.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::fabric::{Attachment, Fabric, Kind, NO_VRF, Object, State};
use super::{FABRIC, check_fabric};
use crate::http::Refusal;
use crate::inventory::{Inventory, Port, Switch};

impl Kind {
    /// A field such as `vrfName` or `networkName`.
    pub fn field(self, suffix: &str) -> String {
        let prefix = if self == Self::Vrf { "vrf" } else { "network" };
        format!("{prefix}{suffix}")
    }

    pub fn names_parameter(self) -> &'static str {
        if self == Self::Vrf { "vrf-names" } else { "network-names" }
    }

    fn template(self) -> &'static Template {
        if self == Self::Vrf { &VRF } else { &NETWORK }
    }
}

struct Template {
    name: &'static str,
    extension: &'static str,
    longest_name: usize,
    vni_key: &'static str,
    vlan_key: &'static str,
    defaults: &'static [(&'static str, &'static str)],
}

const VRF: Template = Template {
    name: "Default_VRF_Universal",
    extension: "Default_VRF_Extension_Universal",
    longest_name: 32,
    vni_key: "vrfSegmentId",
    vlan_key: "vrfVlanId",
    defaults: &[("vrfVlanId", ""), ("vrfDescription", ""), ("mtu", "9216"), ("tag", "12345")],
};

const NETWORK: Template = Template {
    name: "Default_Network_Universal",
    extension: "Default_Network_Extension_Universal",
    longest_name: 64,
    vni_key: "segmentId",
    vlan_key: "vlanId",
    defaults: &[
        ("vlanId", ""),
        ("gatewayIpAddress", ""),
        ("isLayer2Only", "false"),
        ("suppressArp", "false"),
        ("mtu", ""),
        ("tag", "12345"),
        ("type", "Normal"),
    ],
};

pub fn text<'a>(body: &'a Value, field: &str) -> Result<&'a str, Refusal> {
    body[field].as_str().ok_or_else(|| Refusal::bad_request(format!("{field} must be a string")))
}

/// Ids are accepted as numbers and as strings.
pub fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}

pub fn id(fabric: &Fabric, id: u32) -> Value {
    if fabric.settings.ids_as_strings { id.to_string().into() } else { id.into() }
}

pub fn vlan(number: u64) -> Result<u16, Refusal> {
    let vlan = u16::try_from(number).ok().filter(|vlan| (2..=4094).contains(vlan));
    vlan.ok_or_else(|| Refusal::bad_request(format!("VLAN {number} is outside 2-4094")))
}

fn require(holds: bool, field: &str) -> Result<(), Refusal> {
    holds.then_some(()).ok_or_else(|| invalid(field))
}

fn invalid(field: &str) -> Refusal {
    Refusal::bad_request(format!("Invalid value for {field}"))
}

pub fn parse_object(kind: Kind, body: &Value) -> Result<Object, Refusal> {
    let template = kind.template();
    check_fabric(text(body, "fabric")?)?;
    require(text(body, &kind.field("Template"))? == template.name, &kind.field("Template"))?;

    let name = text(body, &kind.field("Name"))?;
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    require(plain && (1..=template.longest_name).contains(&name.len()), &kind.field("Name"))?;
    let vni = number(&body[kind.field("Id")]).and_then(|vni| u32::try_from(vni).ok());
    let vni = vni.filter(|vni| (1..=16_777_214).contains(vni));
    let vni = vni.ok_or_else(|| invalid(&kind.field("Id")))?;

    let mut config = parse_config(kind, body)?;
    for (key, value) in
        [(kind.field("Name"), name.into()), (template.vni_key.into(), vni.to_string())]
    {
        require(*config.entry(key.clone()).or_insert_with(|| value.clone()) == value, &key)?;
    }
    let setting = |key: &str| {
        let value = config.get(key).filter(|value| !value.is_empty());
        value.map(|value| value.parse::<u64>().map_err(|_| invalid(key))).transpose()
    };
    require(setting("mtu")?.is_none_or(|mtu| (68..=9216).contains(&mtu)), "mtu")?;
    let vlan = setting(template.vlan_key)?.map(vlan).transpose()?;

    let vrf = match kind {
        Kind::Vrf => None,
        Kind::Network => {
            let vrf = text(body, "vrf")?;
            let unrouted = config.get("isLayer2Only").is_some_and(|value| value == "true");
            require(unrouted == (vrf == NO_VRF), "vrf")?;
            (!unrouted).then(|| vrf.to_owned())
        }
    };
    Ok(Object { name: name.to_owned(), vni, vlan, vrf, config, attachments: BTreeMap::new() })
}

/// The template config is a string that holds JSON. Whatever its values were, they become strings.
fn parse_config(kind: Kind, body: &Value) -> Result<BTreeMap<String, String>, Refusal> {
    let field = kind.field("TemplateConfig");
    let given: Map<String, Value> =
        serde_json::from_str(text(body, &field)?).map_err(|_| invalid(&field))?;
    let given = given.into_iter().map(|(key, value)| match value {
        Value::String(text) => (key, text),
        Value::Null => (key, String::new()),
        other => (key, other.to_string()),
    });
    let defaults = kind.template().defaults.iter().map(|&(key, value)| (key.into(), value.into()));
    Ok(defaults.chain(given).collect())
}

pub fn object(fabric: &Fabric, kind: Kind, object: &Object) -> Value {
    let mut reply = json!({
        "fabric": FABRIC,
        kind.field("Name"): object.name,
        kind.field("Id"): id(fabric, object.vni),
        kind.field("Template"): kind.template().name,
        kind.field("ExtensionTemplate"): kind.template().extension,
        kind.field("TemplateConfig"): json!(object.config).to_string(),
        kind.field("Status"): object.status(),
    });
    if kind == Kind::Network {
        reply["vrf"] = object.vrf.as_deref().unwrap_or(NO_VRF).into();
    }
    reply
}

/// An object's attachments. A switch that was detached stays in the list, as `NA`.
///
/// A shared network lists every port of the site, so this is written out without a tree in between.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Attachments<'a> {
    #[serde(flatten)]
    name: Name<'a>,
    lan_attach_list: Vec<Entry<'a>>,
}

#[derive(Clone, Copy, Serialize)]
enum Name<'a> {
    #[serde(rename = "vrfName")]
    Vrf(&'a str),
    #[serde(rename = "networkName")]
    Network(&'a str),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry<'a> {
    #[serde(flatten)]
    name: Name<'a>,
    fabric_name: &'static str,
    switch_serial_no: String,
    switch_name: String,
    lan_attach_state: State,
    is_lan_attached: bool,
    vlan_id: Option<Value>,
    port_names: Option<String>,
}

impl<'a> Attachments<'a> {
    pub fn of(inventory: Inventory, fabric: &Fabric, kind: Kind, object: &'a Object) -> Self {
        let name = match kind {
            Kind::Vrf => Name::Vrf(&object.name),
            Kind::Network => Name::Network(&object.name),
        };
        let (unattached, mut listed) = (Attachment::default(), BTreeMap::new());
        if fabric.settings.poll_lists_unattached {
            listed.extend(inventory.switches().map(|switch| (switch, &unattached)));
        }
        listed.extend(object.attachments.iter().map(|(switch, attachment)| (*switch, attachment)));
        let entries = listed.into_iter().map(|(switch, attachment)| Entry {
            name,
            fabric_name: FABRIC,
            switch_serial_no: switch.to_string(),
            switch_name: switch.name(),
            lan_attach_state: attachment.reported_state(),
            is_lan_attached: attachment.wanted.is_some(),
            vlan_id: (attachment.state != State::Absent)
                .then(|| id(fabric, attachment.vlan.into())),
            port_names: attachment.wanted.as_ref().and_then(port_names),
        });
        Self { name, lan_attach_list: entries.collect() }
    }
}

fn port_names(ports: &BTreeSet<Port>) -> Option<String> {
    let mut ports = ports.iter();
    let mut names = ports.next()?.to_string();
    ports.try_for_each(|port| write!(names, ",{port}")).ok()?;
    Some(names)
}

pub fn switch(switch: Switch) -> Value {
    json!({
        "serialNumber": switch.to_string(),
        "logicalName": switch.name(),
        "fabricName": FABRIC,
        "switchRole": "leaf",
        "isVpcConfigured": true,
        "peerSerialNumber": switch.peer().to_string(),
    })
}

/// The fabric's state, for tests. `ports` and `attachments` are what the switches really have.
pub fn dump(fabric: &Fabric) -> Value {
    let describe = |object: &Object| {
        let ports = object.attachments.iter().flat_map(|(switch, attachment)| {
            let live = attachment.live.iter();
            live.map(|port| json!({"switch": switch.to_string(), "port": port.to_string()}))
        });
        let installed = object.attachments.iter().filter(|(_, attachment)| attachment.installed);
        let switches = installed.map(|(switch, attachment)| {
            json!({"switch": switch.to_string(), "freeform_config": attachment.live_freeform})
        });
        json!({
            "name": object.name,
            "vni": object.vni,
            "vlan": object.vlan,
            "vrf": object.vrf,
            "isolated": object.is_isolated(),
            "status": object.status(),
            "config": object.config,
            "ports": ports.collect::<Value>(),
            "attachments": switches.collect::<Value>(),
        })
    };
    let all = |kind| fabric.objects(kind).values().map(describe).collect::<Value>();
    json!({"vrfs": all(Kind::Vrf), "networks": all(Kind::Network), "deploys": fabric.deploys, "vrf_vlans": super::resources::vrf_vlan_pool(fabric)})
}
