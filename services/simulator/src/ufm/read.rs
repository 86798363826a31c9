//! UFM's queries.

use axum::Json;
use axum::extract::{Path, Query, State};
use serde::Deserialize;
use serde_json::{Map, Value, json};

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

pub async fn version() -> Json<Value> {
    Json(json!({"ufm_release_version": "6.23.1-6"}))
}

pub async fn subnet_manager() -> Json<Value> {
    Json(json!({
        "subnet_prefix": "0xfe80000000000000",
        "m_key": "0x00000000005e1f01",
        "sm_key": "0x00000000005e1f02",
        "sa_key": "0x00000000005e1f03",
        "m_key_per_port": true,
    }))
}

pub async fn ports(State(site): SiteState) -> Json<Value> {
    let storage = STORAGE_GUIDS.map(|guid| (guid, guid, "lustre".to_owned(), 0));
    let hosts = site.inventory.machines().flat_map(|id| {
        let system = id.guids().next();
        id.guids()
            .enumerate()
            .map(move |(n, guid)| (guid, system.unwrap_or(guid), id.hostname(), n))
    });
    let ports = storage.into_iter().chain(hosts).zip(1..).map(|((guid, system, name, n), lid)| {
        json!({
            "guid": guid.to_string(),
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
    let partitions = world.ufm.partitions();
    match (detail.guids_data, detail.qos_conf) {
        (true, true) => Err(Refusal::bad_request("guids_data and qos_conf cannot be combined")),
        (false, false) => {
            Ok(Json(partitions.keys().chain([&PKey::DEFAULT]).map(PKey::to_string).collect()))
        }
        _ => {
            let mut all: Map<_, _> =
                partitions.iter().map(|(pkey, p)| (pkey.to_string(), render(p, detail))).collect();
            all.insert(PKey::DEFAULT.to_string(), render_default(detail));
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
    if pkey == PKey::DEFAULT {
        return Ok(Json(render_default(detail)));
    }
    match (site.read().ufm.partitions().get(&pkey), site.config.ufm_missing_partition) {
        (Some(partition), _) => Ok(Json(render(partition, detail))),
        (None, MissingPartition::EmptyObject) => Ok(Json(json!({}))),
        (None, MissingPartition::NotFound) => Err(no_partition(pkey)),
    }
}

fn render(partition: &Partition, detail: Detail) -> Value {
    let mut reply = json!({"partition": partition.name, "ip_over_ib": partition.ip_over_ib});
    if detail.guids_data {
        let members = partition.members().iter().map(|(guid, member)| {
            json!({"guid": guid.to_string(), "membership": member.membership, "index0": member.index0})
        });
        reply["guids"] = members.collect();
    }
    if detail.qos_conf {
        reply["qos_conf"] = json!(partition.qos);
    }
    reply
}

fn render_default(detail: Detail) -> Value {
    let mut reply = json!({"partition": "management", "ip_over_ib": true, "index0": false});
    if detail.guids_data {
        reply["membership"] = json!("limited");
        reply["guids"] = json!([]);
    }
    if detail.qos_conf {
        reply["qos_conf"] = json!(Qos::default());
    }
    reply
}

/// Every partition but the default one, for tests.
pub fn dump(subnet: &Subnet) -> Value {
    let partitions = subnet.partitions().iter().map(|(pkey, partition)| {
        let mut entry = render(partition, Detail { guids_data: true, qos_conf: true });
        entry["pkey"] = pkey.to_string().into();
        entry
    });
    json!({"partitions": partitions.collect::<Value>()})
}
