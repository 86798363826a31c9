use std::time::Duration;

use devstack::testing::eventually;
use domain::{
    Service,
    time::{self, Time},
};
use prost::Message;
use proto::events::v1::{Event, Measurement, measurement::Amount};
use serde_json::json;
use simulator::LustreVersion;
use storage_plugin::model::Reading;

use crate::{
    plugin::Plugin,
    site::{Sim, VERSIONS},
    tenant::start_with,
};

const EVERY: Duration = Duration::from_millis(300);

async fn start(version: LustreVersion) -> (Sim, Plugin) {
    start_with(version, |config| config.storage.measure_every = EVERY).await
}

/// From when, until when, and how many bytes.
fn held(event: &Event) -> (Time, Time, u64) {
    let measured = Measurement::decode(&*event.data.as_ref().unwrap().value).unwrap();
    let [from, to] =
        [measured.from, measured.to].map(|it| it.and_then(proto::time::decode).unwrap());
    let Some(Amount::StoredBytes(bytes)) = measured.amount else { panic!("{measured:?}") };
    (from, to, bytes)
}

#[tokio::test]
async fn what_is_held_goes_to_metering_under_its_owner_once() {
    let (sim, plugin) = start(LustreVersion::default()).await;
    let volume = plugin.create("data", 5).await;
    plugin.create("empty", 5).await;
    sim.exec(&format!("fallocate -l 3G /lustre/acme/a && fallocate -l 2G {}/b", volume.path)).await;

    let events = plugin.events(Service::OrbiterMetering, "usage.measured", 8).await;
    assert!(events.iter().all(|event| event.tenant_id == "acme"));
    for (project_id, bytes) in [("", 3 << 30), ("vision", 2 << 30)] {
        let spans: Vec<_> =
            events.iter().filter(|it| it.project_id == project_id).map(held).collect();
        assert!(spans.len() > 1 && spans.iter().all(|span| span.2 == bytes), "{spans:?}");
        assert!(spans.is_sorted_by(|earlier, later| earlier.1 <= later.0), "{spans:?}");
    }
    assert_eq!(plugin.active(&volume).await.usage.unwrap().files, 1);
}

#[tokio::test]
async fn use_over_the_limit_is_read_on_each_release() {
    for version in VERSIONS {
        let (sim, plugin) = start(version).await;
        plugin.order_gb(1).await.unwrap();
        assert_eq!(sim.try_exec("fallocate -l 2G /lustre/acme/a").await, None);
        assert!(sim.exec("lfs quota -q -p 100000 /lustre").await.contains('*'));
        plugin
            .directory_when(|it| {
                it.usage.is_some_and(|usage| usage.bytes > 1 << 30 && usage.files == 1)
            })
            .await;
    }
}

#[tokio::test]
async fn nothing_is_billed_for_the_time_that_a_target_was_down() {
    let (sim, plugin) = start(LustreVersion::default()).await;
    sim.exec("fallocate -l 4G /lustre/acme/a").await;
    plugin.events(Service::OrbiterMetering, "usage.measured", 1).await;

    sim.conditions(json!({ "target_down": true })).await;
    // A failed reading is two commands, and the first may belong to one that began earlier.
    let await_readings = async || {
        let commands = sim.commands().await;
        eventually("Lustre is read", || async {
            (sim.commands().await > commands + 2).then_some(())
        })
        .await;
    };
    await_readings().await;
    let during = time::now();
    await_readings().await;
    sim.conditions(json!({})).await;

    let resumed = || async {
        let spans: Vec<_> =
            plugin.delivered(Service::OrbiterMetering, "usage.measured").iter().map(held).collect();
        (spans.last()?.1 > during).then_some(spans)
    };
    for (from, to, bytes) in eventually("billing resumes", resumed).await {
        assert!(bytes == 4 << 30 && !(from..to).contains(&during));
    }
}

#[tokio::test]
async fn a_limit_that_was_lifted_by_hand_is_set_again() {
    let (sim, plugin) = start(LustreVersion::default()).await;
    plugin.order_gb(1).await.unwrap();
    let volume = plugin.create("data", 1).await;
    for path in ["/lustre/acme", &volume.path] {
        let project = sim.project_of(path).await;
        sim.exec(&format!("lfs setquota -p {project} -B 0 /lustre")).await;
        eventually("the limit is back", || async {
            (sim.limits(&project).await.kib == 1 << 20).then_some(())
        })
        .await;
    }
}

#[test]
fn between_two_readings_the_lower_counts_and_across_a_gap_nothing() {
    let began = time::now();
    let reading =
        |intervals, mib: u64| Reading { at: began + EVERY * intervals, kib: mib << 10, files: 1 };
    assert_eq!(reading(1, 7).held_since(&reading(0, 5), EVERY), 5 << 20);
    assert_eq!(reading(3, 2).held_since(&reading(0, 5), EVERY), 2 << 20);
    assert_eq!(reading(4, 5).held_since(&reading(0, 5), EVERY), 0);
}
