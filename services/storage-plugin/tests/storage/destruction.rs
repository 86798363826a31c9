//! Removing a directory together with its files.

use proto::common::v1::SetupState;

use crate::plugin::{request, start};

#[tokio::test]
async fn files_go_only_after_the_nodemap_and_only_from_their_directory() {
    let (sim, plugin) = start().await;
    plugin.onboard("acme-2").await;
    sim.exec("mkdir /lustre/acme-2/results").await;
    let (acme, before) = (request("acme", Some(1)), sim.state().await);
    plugin.reaches(&acme, SetupState::Active).await;
    let machine = &sim.machines().await[0];
    plugin.settle(machine, 1, "acme").await;
    sim.exec("mkdir -p /lustre/acme/results/run-1").await;

    plugin.destroy(&acme).await.unwrap();
    plugin.until(&acme, |directory| directory.reason.contains("still mapped")).await;
    sim.exec("test -d /lustre/acme/results/run-1").await;

    // A repeat without the flag does not take it back.
    plugin.remove(&acme).await.unwrap();
    plugin.settle(machine, 1, "").await;
    plugin.reaches(&acme, SetupState::Deleted).await;
    assert_eq!(sim.state().await["directories"], before["directories"]);
}

#[tokio::test]
async fn a_later_repeat_destroys_a_tree_too_large_for_one_command() {
    let (sim, plugin) = start().await;
    let acme = request("acme", None);
    plugin.reaches(&acme, SetupState::Active).await;
    sim.exec(&format!("mkdir -p /lustre/acme{}", "/d".repeat(200))).await;
    plugin.remove(&acme).await.unwrap();
    plugin.until(&acme, |directory| directory.reason.contains("still holds data")).await;

    plugin.destroy(&acme).await.unwrap();
    plugin.reaches(&acme, SetupState::Deleted).await;
    sim.exec("test ! -e /lustre/acme").await;
}

#[tokio::test]
async fn files_without_our_project_id_are_neither_destroyed_nor_called_gone() {
    let (sim, plugin) = start().await;
    let acme = request("acme", None);
    plugin.reaches(&acme, SetupState::Active).await;
    sim.exec("rmdir /lustre/acme && mkdir -p /lustre/acme/theirs").await;

    plugin.destroy(&acme).await.unwrap();
    plugin.until(&acme, |directory| directory.reason.contains("lost their project id")).await;
    sim.exec("rmdir /lustre/acme/theirs").await;
    plugin.reaches(&acme, SetupState::Deleted).await;
}
