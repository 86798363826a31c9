//! UFM's queries.

use axum::Json;
use axum::extract::{Path, Query, State};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::settings::Settings;
use super::subnet::{PKey, Partition, Qos, Subnet};
use super::{no_partition, parse_pkey};
use crate::MissingPartition;
use crate::http::{Refusal, SiteState};
use crate::inventory::STORAGE_GUIDS;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Detail {
    guids_data: bool,
    qos_conf: bool,
}

pub async fn version(State(site): SiteState) -> Json<Value> {
    Json(json!({"ufm_release_version": site.read().ufm.settings.version}))
}

pub async fn subnet_manager(State(site): SiteState) -> Json<Value> {
    let settings = &site.read().ufm.settings;
    Json(json!({
        "subnet_prefix": "0xfe80000000000000",
        "m_key": settings.m_key.text(),
        "sm_key": settings.sm_key.text(),
        "sa_key": settings.sa_key.text(),
        "m_key_per_port": settings.m_key_per_port,
    }))
}

pub async fn ports(State(site): SiteState) -> Json<Value> {
    let storage = STORAGE_GUIDS.map(|guid| (guid, guid, "lustre".to_owned(), 0));
    let world = &site.read();
    let hosts = site.inventory.machines().flat_map(|id| {
        let system = id.guids().next();
        id.guids()
            .enumerate()
            .filter(move |&(_, guid)| world.machine(id).has_link(id, guid))
            .map(move |(n, guid)| (guid, system.unwrap_or(guid), id.hostname(), n))
    });
    let ports = storage.into_iter().chain(hosts).zip(1..).map(|((guid, system, name, n), lid)| {
        json!({
            "guid": world.ufm.settings.spell_guid(guid),
            "name": format!("{guid}_1"),
            "systemID": system.to_string(),
            "system_name": name,
            "lid": lid,
            "dname": format!("HCA-{}/1", n + 1),
            "physical_state": "Link Up",
            "logical_state": "Active",
        })
    });
    Json(ports.collect())
}

pub async fn partitions(
    State(site): SiteState,
    Query(detail): Query<Detail>,
) -> Result<Json<Value>, Refusal> {
    let world = site.read();
    let (partitions, settings) = (world.ufm.partitions(), &world.ufm.settings);
    let spell = |pkey: &PKey| settings.spell_pkey(*pkey);
    match (detail.guids_data, detail.qos_conf) {
        (true, true) => Err(Refusal::bad_request("guids_data and qos_conf cannot be combined")),
        (false, false) => Ok(Json(partitions.keys().chain([&PKey::DEFAULT]).map(spell).collect())),
        _ => {
            let mut all: Map<_, _> = partitions
                .iter()
                .map(|(pkey, p)| (spell(pkey), render(p, detail, settings)))
                .collect();
            all.insert(spell(&PKey::DEFAULT), render_default(&world.ufm, detail));
            Ok(Json(all.into()))
        }
    }
}

pub async fn partition(
    State(site): SiteState,
    Path(pkey): Path<String>,
    Query(detail): Query<Detail>,
) -> Result<Json<Value>, Refusal> {
    let pkey = parse_pkey(&pkey)?;
    let subnet = &site.read().ufm;
    if pkey == PKey::DEFAULT {
        return Ok(Json(render_default(subnet, detail)));
    }
    match (subnet.partitions().get(&pkey), site.config.ufm_missing_partition) {
        (Some(partition), _) => Ok(Json(render(partition, detail, &subnet.settings))),
        (None, MissingPartition::EmptyObject) => Ok(Json(json!({}))),
        (None, MissingPartition::NotFound) => Err(no_partition(pkey)),
    }
}

fn render(partition: &Partition, detail: Detail, settings: &Settings) -> Value {
    let mut reply = json!({"partition": partition.name, "ip_over_ib": partition.ip_over_ib});
    if detail.guids_data {
        let members = partition.members().iter().map(|(guid, member)| {
            let guid = settings.spell_guid(*guid);
            json!({"guid": guid, "membership": member.membership, "index0": member.index0})
        });
        reply["guids"] = members.collect();
    }
    if detail.qos_conf {
        reply["qos_conf"] = json!(partition.qos);
    }
    reply
}

fn render_default(subnet: &Subnet, detail: Detail) -> Value {
    let mut reply = json!({"partition": "management", "ip_over_ib": true, "index0": false});
    if detail.guids_data {
        reply["membership"] = json!(subnet.settings.default_membership);
        reply["guids"] = json!([]);
    }
    if detail.qos_conf {
        reply["qos_conf"] = json!(Qos::default());
    }
    reply
}

/// Every partition but the default one, for tests, and so always in the usual spelling.
pub fn dump(subnet: &Subnet) -> Value {
    let usual = Settings::default();
    let partitions = subnet.partitions().iter().map(|(pkey, partition)| {
        let mut entry = render(partition, Detail { guids_data: true, qos_conf: true }, &usual);
        entry["pkey"] = pkey.to_string().into();
        entry
    });
    json!({"partitions": partitions.collect::<Value>()})
}
