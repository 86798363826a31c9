//! A management server that moves to its partner.

use proto::common::v1::SetupState;
use serde_json::json;
use simulator::LustreVersion;

use crate::{
    plugin::{Plugin, request},
    site::Sim,
};

#[tokio::test]
async fn work_follows_the_server_whether_its_old_host_is_down_or_standing_by() {
    let mut sim = Sim::start(LustreVersion::default()).await;
    sim.settings.mgs.standbys = vec![sim.host("partner").await];
    let (plugin, machines) = (Plugin::start(Some(&sim.settings)).await, sim.machines().await);
    let nodemap = plugin.onboard("acme").await;
    plugin.settle(&machines[0], 1, "acme").await;

    sim.conditions(json!({ "active": "partner", "down": ["primary"] })).await;
    plugin.onboard("globex").await;
    plugin.settle(&machines[1], 1, "acme").await;
    assert_eq!(sim.nodemap_of(&machines[1]).await, Some(nodemap));

    sim.conditions(json!({ "active": "primary" })).await;
    plugin.settle(&machines[0], 1, "").await;
    assert_eq!(sim.nodemap_of(&machines[0]).await, None);
}

#[tokio::test]
async fn a_standby_that_shows_no_nodemap_proves_no_removal() {
    let sim = Sim::start(LustreVersion::default()).await;
    let (plugin, machine) = (Plugin::start(Some(&sim.settings)).await, &sim.machines().await[0]);
    plugin.onboard("acme").await;
    plugin.settle(machine, 1, "acme").await;

    sim.conditions(json!({ "active": "partner" })).await;
    plugin.stalls(machine, 1, "", "not in service").await;
    sim.conditions(json!({})).await;
    plugin.settle(machine, 1, "").await;
    assert_eq!(sim.nodemap_of(machine).await, None);
}

#[tokio::test]
async fn a_standby_is_held_to_its_own_host_key() {
    let mut sim = Sim::start(LustreVersion::default()).await;
    sim.settings.mgs.standbys = vec![sim.host("partner").await];
    sim.settings.mgs.standbys[0].host_key.clone_from(&sim.settings.mgs.host_key);
    sim.conditions(json!({ "active": "partner", "down": ["primary"] })).await;

    let (plugin, acme) = (Plugin::start(Some(&sim.settings)).await, request("acme", None));
    plugin.until(&acme, |directory| directory.reason.contains("not answering")).await;
    assert_eq!(sim.commands().await, 0);
    sim.conditions(json!({})).await;
    plugin.reaches(&acme, SetupState::Active).await;
}
