//! The gateways' exports, as nodes come and go.

use devstack::testing::eventually;
use proto::storage::v1::OrderDirectoryRequest;
use serde_json::json;
use storage_plugin::Context;

use crate::{
    ledger::Ledger,
    site::Sim,
    tenant::{VIP, start},
};

const SITES_FILE: &str = "/etc/exports.d/site.exports";

pub async fn export_by_hand(sim: &Sim, text: &str) {
    assert_eq!(sim.exec_on("primary", &format!("dd of={SITES_FILE}"), text).await["exit"], 0);
    sim.exec_on("primary", "exportfs -ra", "").await;
}

pub async fn await_exports(sim: &Sim, path: &str, rules: &[&str]) {
    for gateway in ["primary", "partner"] {
        let shown = || async { (sim.exports(gateway, path).await == rules).then_some(()) };
        eventually("the exports are as wanted", shown).await;
    }
}

#[tokio::test]
async fn a_directory_is_exported_to_its_tenants_nodes_on_request() {
    let (sim, plugin) = start().await;
    plugin.arrive(4, "acme/vision").await;
    let export = |nfs| plugin.order(OrderDirectoryRequest { nfs: Some(nfs), ..Default::default() });

    assert_eq!(export(true).await.unwrap().nfs_source, format!("{VIP}:/lustre/acme"));
    assert_eq!(sim.exports("partner", "/lustre/acme").await, ["10.1.0.4 rw"]);
    let both = ["/mnt/gpuaas/tenant Lustre ReadWrite", "/mnt/gpuaas/tenant Nfs ReadWrite"];
    assert_eq!(plugin.mounts("speech").await, both);

    plugin.arrive(5, "acme/speech").await;
    await_exports(&sim, "/lustre/acme", &["10.1.0.4 rw", "10.1.0.5 rw"]).await;
    assert!(!plugin.leave(4, |it| it.settled).await.address_exported);
    assert_eq!(sim.exports("partner", "/lustre/acme").await, ["10.1.0.5 rw"]);

    assert_eq!(export(false).await.unwrap().nfs_source, "");
    assert_eq!(sim.state().await["exports"], json!([]));
}

#[tokio::test]
async fn an_address_is_held_back_while_a_gateway_may_still_list_it() {
    let (sim, plugin) = start().await;
    plugin.onboard("globex").await;
    plugin.arrive(4, "acme/vision").await;
    plugin.arrive(5, "globex/vision").await;
    plugin.create("data", 1).await;

    sim.conditions(json!({ "down": ["partner"] })).await;
    assert!(plugin.leave(4, |it| it.waiting_for.contains("not answering")).await.address_exported);
    // A tenant that never had an export does not wait.
    assert!(!plugin.leave(5, |it| it.settled).await.address_exported);

    sim.conditions(json!({})).await;
    assert!(!plugin.leave(4, |it| it.settled).await.address_exported);
}

#[tokio::test]
async fn a_release_waits_for_an_operator_to_remove_their_own_rule() {
    let (sim, plugin) = start().await;
    plugin.arrive(4, "acme/vision").await;
    let volume = plugin.create("data", 1).await;
    export_by_hand(&sim, &format!("{} 10.1.0.4(rw,fsid=9)", volume.path)).await;

    assert!(plugin.leave(4, |it| it.waiting_for.contains("not ours")).await.address_exported);
    sim.exec(&format!("rm -f {SITES_FILE} && exportfs -ra")).await;
    plugin.leave(4, |it| it.settled).await;
}

#[tokio::test]
async fn the_sites_own_exports_are_kept_even_if_one_is_broken() {
    let (sim, plugin) = start().await;
    plugin.arrive(4, "acme/vision").await;
    sim.exec("mkdir /lustre/software").await;
    let theirs = "/lustre/software 10.9.0.0/16(ro,fsid=9)\n/lustre/missing *(ro,fsid=10)\n";
    export_by_hand(&sim, theirs).await;
    sim.exec("exportfs -o rw,fsid=9 10.8.0.1:/lustre/software").await;

    let volume = plugin.create("data", 1).await;
    assert_eq!(sim.exports("primary", &volume.path).await, ["10.1.0.4 rw"]);
    assert_eq!(sim.exports("primary", "/lustre/software").await, ["10.8.0.1 rw", "10.9.0.0/16 ro"]);
    assert_eq!(sim.exec(&format!("cat {SITES_FILE}")).await, theirs.trim());
}

#[tokio::test]
async fn the_gateway_cannot_be_dropped_from_under_its_tenants() {
    let (_sim, plugin) = start().await;
    plugin.create("data", 1).await;
    let without = storage_plugin::Config { nfs: None, ..plugin.config.clone() };
    let refusal = Context::open(&without, Ledger::default()).await.err().unwrap();
    assert!(refusal.to_string().starts_with("bad setting `nfs`"), "{refusal}");
}
