//! What `gpuaas doctor` learns of storage.

use serde_json::json;
use simulator::LustreVersion;

use crate::{
    plugin::Plugin,
    site::VERSIONS,
    tenant::{start, start_with},
};

/// Each as `DEVICE: CHECK`, with `!` if it keeps tenants out.
async fn failures(plugin: &Plugin) -> Vec<String> {
    let failed = plugin.failed_checks().await;
    assert!(
        failed.iter().all(|check| !check.fix.is_empty() && !check.detail.is_empty()),
        "{failed:?}"
    );
    let mark = |blocks| if blocks { "!" } else { "" };
    failed
        .iter()
        .map(|it| format!("{}: {}{}", it.device, it.name, mark(it.blocks_tenants)))
        .collect()
}

#[tokio::test]
async fn a_prepared_site_passes_on_each_release() {
    for version in VERSIONS {
        let (_sim, plugin) = start_with(version, |_| ()).await;
        assert_eq!(plugin.failed_checks().await, []);
    }
}

#[tokio::test]
async fn each_condition_of_a_host_is_named() {
    let (sim, plugin) = start().await;
    for (conditions, expected) in [
        (json!({ "release": "2.14.0-ddn154" }), &[][..]),
        (json!({ "release": "2.12.9" }), &["lustre: version"]),
        (
            json!({ "unprivileged": true }),
            &["lustre: rights", "nfs.gateways.0: rights", "nfs.gateways.1: rights"],
        ),
        (json!({ "nfs_stopped": true }), &["nfs.gateways.0: server", "nfs.gateways.1: server"]),
        (json!({ "down": ["partner"] }), &["nfs.gateways.1: reachable"]),
    ] {
        sim.conditions(conditions).await;
        assert_eq!(failures(&plugin).await, expected);
    }
}

#[tokio::test]
async fn each_unsafe_setting_is_named() {
    let (sim, plugin) = start_with(LustreVersion::default(), |config| {
        config.lustre.as_mut().unwrap().source = None
    })
    .await;
    sim.exec("lctl nodemap_activate 0 && lctl conf_param lustre.quota.ost=ug").await;
    sim.exec("mkdir /lustre/.closed/data").await;
    let expected =
        ["lustre: nodemaps!", "lustre: default nodemap!", "lustre: quota", "lustre: source"];
    assert_eq!(failures(&plugin).await, expected);
}
