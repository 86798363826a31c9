//! The firewall's control routes, and its state for tests.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::firewall::{Firewall, Peer};
use super::layout::{
    self, ADDRESSES, NAT_RULES, ROUTERS, ROUTES, SECURITY_RULES, SERVICES, VPC_PORT, ZONE_MEMBERS,
    ZONES,
};
use super::policy::Protocol;
use super::trace::Packet;
use super::tree::Node;
use super::{range, transit};
use crate::control::{Reply, find_machine};
use crate::http::{Refusal, Routes, SiteState, parse_json, patched};

pub fn control_routes() -> Routes {
    Routes::new()
        .route("/panos/failover", post(fail_over))
        .route("/panos/fail-commits", post(fail_commits))
        .route("/panos/settings", post(change_settings))
        .route("/panos/trace", get(trace))
}

async fn change_settings(State(site): SiteState, body: Bytes) -> Reply {
    let settings = &mut site.write().panos.status.settings;
    *settings = patched(settings, &body)?;
    Ok(Json(json!(settings)))
}

async fn fail_over(State(site): SiteState) -> Json<Value> {
    let status = &mut site.write().panos.status;
    status.active = status.active.other();
    let listen = site.config.listen;
    let active = if status.active == Peer::First { listen.panos } else { listen.panos_passive };
    Json(json!({"active": active}))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Failing {
    naming: Option<String>,
}

async fn fail_commits(State(site): SiteState, body: Bytes) -> Reply {
    let Failing { naming } = parse_json(&body)?;
    site.write().panos.status.failing.clone_from(&naming);
    Ok(Json(json!({"naming": naming})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Probe {
    machine: Option<String>,
    vlan: Option<u16>,
    from: Option<Ipv4Addr>,
    to: Ipv4Addr,
    #[serde(default)]
    protocol: Protocol,
    #[serde(default)]
    port: u16,
}

async fn trace(State(site): SiteState, Query(probe): Query<Probe>) -> Reply {
    let Probe { machine, vlan, from, to: destination, protocol, port } = probe;
    let packet = |source| Packet { source, destination, protocol, port };
    let world = site.read();
    let verdict = match (machine, vlan, from) {
        (Some(machine), None, _) => {
            let id = find_machine(&site, &machine)?;
            let source = from.or_else(|| transit::address_of(&world, id));
            source.and_then(|source| transit::trace_from(&world, id, packet(source)))
        }
        (None, Some(vlan), Some(source)) => {
            let policy = world.panos.policy();
            policy.subinterface(VPC_PORT, vlan).and_then(|it| policy.trace(it, packet(source)))
        }
        _ => return Err(Refusal::bad_request("give either machine, or vlan and from")),
    };
    Ok(Json(json!(verdict.unwrap_or_default())))
}

pub fn dump(firewall: &Firewall) -> Value {
    let config = firewall.running();
    let keys = |node: &Node, list| node.keys(list).collect::<Value>();
    let all = |node: &Node, list| node.list(list).map(describe).collect::<Value>();
    let interfaces = layout::interfaces(config).map(|it| {
        json!({
            "name": it.name,
            "tag": it.settings.value("tag").and_then(range::number),
            "addresses": keys(it.settings, "ip"),
            "comment": it.settings.value("comment"),
        })
    });
    let zones =
        config.list(ZONES).map(|it| json!({"name": it.name, "interfaces": keys(it, ZONE_MEMBERS)}));
    let routers = config.list(ROUTERS).map(
        |it| json!({"name": it.name, "interfaces": keys(it, "interface"), "routes": all(it, ROUTES)}),
    );
    json!({
        "running": {
            "interfaces": interfaces.collect::<Value>(),
            "zones": zones.collect::<Value>(),
            "addresses": all(config, ADDRESSES),
            "services": all(config, SERVICES),
            "routers": routers.collect::<Value>(),
            "security_rules": all(config, SECURITY_RULES),
            "nat_rules": all(config, NAT_RULES),
        },
        "commits": firewall.status.commits,
        "uncommitted": BTreeSet::from_iter(firewall.candidate.marks.iter().map(|it| &it.admin)),
        "locks": firewall.status.locks,
    })
}

/// Elements become fields under their tags, and lists of members become arrays.
fn describe(node: &Node) -> Value {
    match node.children.first() {
        None if node.name.is_none() => node.text.as_str().into(),
        Some(first) if first.key().is_some() => {
            node.children.iter().map(|it| describe(it)).collect()
        }
        _ => {
            let name = node.name.iter().map(|name| ("name".to_owned(), name.as_str().into()));
            let fields = node.children.iter().map(|it| (it.tag.clone(), describe(it)));
            Map::from_iter(name.chain(fields)).into()
        }
    }
}
