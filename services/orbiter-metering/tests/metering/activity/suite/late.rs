//! Leases and samples that arrive late, or never.

use chrono::TimeDelta;
use proto::baremetal::v1::Node;

use super::{
    series::scrapes,
    site::{Site, lease, metrics_request, open, time},
};

#[tokio::test]
async fn use_under_an_unknown_lease_stays_in_sight_until_the_lease_arrives() {
    let site = Site::start().await;
    let node = lease("m1", "10:30", "11:15");
    let scraped = scrapes(&node, "10:30", "11:15");
    site.write([scraped.gpus(8, 50.0), scraped.cpus(4, 50.0)]).await;
    site.roll_up("12:00").await;
    let strays = [
        "m1 CPU_HOURS 1.983333333 10:30-11:00",
        "m1 GPU_HOURS 4 10:30-11:00",
        "m1 CPU_HOURS 1 11:00-11:15",
        "m1 GPU_HOURS 2 11:00-11:15",
    ];
    assert_eq!(site.unattributed().await, strays);

    // Long enough for explained readings to be cleared away.
    let (rollup, later) = (site.rollup(), time("12:00") + TimeDelta::hours(51));
    for _ in 0..4 {
        rollup.pass(time("13:00")).await.unwrap();
    }
    rollup.pass(later).await.unwrap();
    assert_eq!(site.unattributed().await, strays);

    site.hold(&[&node]).await;
    assert_eq!(site.discrepancies().await, [], "it is not rolled up yet");
    rollup.pass(later).await.unwrap();
    assert_eq!(site.unattributed().await, [""; 0]);
    assert_eq!(site.gpu_lines(&node).await, ["10:30-11:00 4 4 2", "11:00-11:15 2 2 1"]);
    assert_eq!(site.discrepancies().await, []);
}

#[tokio::test]
async fn idle_minutes_around_a_lease_are_nobodys_but_use_after_it_is_reported() {
    let site = Site::start().await;
    let [idle, overstayed, failed, unknown] =
        ["idle", "overstayed", "failed", "unknown"].map(|id| lease(id, "10:00", "10:15"));
    site.hold(&[&idle, &overstayed]).await;
    site.write([
        scrapes(&idle, "09:10", "11:00").gpus(8, 0.0),
        scrapes(&idle, "09:10", "11:00").cpus(4, 2.0),
        scrapes(&overstayed, "09:57", "10:50:15").gpus(8, 90.0),
        scrapes(&failed, "10:00", "10:10").gpus(8, 0.0),
        scrapes(&unknown, "10:00", "11:00").gpus(8, 0.0),
    ])
    .await;
    site.roll_up("11:00").await;

    // From 10:20:15, the first slot that reaches back into neither the lease nor its margin.
    assert_eq!(
        site.unattributed().await,
        ["overstayed GPU_HOURS 4 10:20-10:50", "unknown GPU_HOURS 8 10:00-11:00"]
    );
    assert_eq!(site.gpu_lines(&idle).await, ["10:00-10:15 2 2 0"]);
}

#[tokio::test]
async fn a_lease_whose_end_is_late_gets_nothing_of_the_next_holder() {
    let site = Site::start().await;
    let ours = lease("m1", "10:00", "10:15");
    let next = Node { tenant_id: "rival".into(), ..lease("m1", "10:30", "11:00") };
    site.hold(&[&open(&ours)]).await;
    site.write([
        scrapes(&ours, "10:00", "10:15").gpus(8, 10.0),
        scrapes(&next, "10:30", "11:00").gpus(8, 90.0),
    ])
    .await;
    let shows_only_our_own = || async {
        let metrics = site.metrics(metrics_request("10:00", "11:00", "1h")).await.unwrap();
        let points = metrics.items.iter().flat_map(|series| &series.points);
        assert_eq!(points.map(|it| it.utilization_percent).collect::<Vec<_>>(), [Some(10.0); 8]);
    };
    let seemingly_open = ["10:00-11:00 8 2 0.2 10:15-11:00/8"];

    site.roll_up("11:00").await;
    assert_eq!(site.gpu_lines(&ours).await, seemingly_open);
    assert_eq!(site.unattributed().await, ["m1 GPU_HOURS 4 10:30-11:00"]);
    shows_only_our_own().await;

    site.hold(&[&next]).await;
    site.roll_up("11:00").await;
    assert_eq!(site.gpu_lines(&ours).await, seemingly_open);
    assert_eq!(site.unattributed().await, [""; 0]);
    shows_only_our_own().await;

    site.hold(&[&ours]).await;
    assert_eq!(site.discrepancies().await, []);
    site.roll_up("11:00").await;
    assert_eq!(site.gpu_lines(&ours).await, ["10:00-10:15 2 2 0.2"]);
    assert_eq!(site.discrepancies().await, []);
}

#[tokio::test]
async fn samples_that_come_late_fill_their_gap_at_the_second_reading() {
    let site = Site::start().await;
    let node = lease("m1", "10:00", "11:00");
    site.hold(&[&node]).await;
    site.write([scrapes(&node, "10:00", "10:45").gpus(8, 50.0)]).await;
    site.roll_up("11:00").await;
    assert_eq!(site.gpu_lines(&node).await, ["10:00-11:00 8 6 3 10:45-11:00/8"]);

    site.write([scrapes(&node, "10:45", "11:00").gpus(8, 50.0)]).await;
    // A pass reads one hour again, and the first one began four hours back.
    for _ in 0..4 {
        site.roll_up("12:00").await;
    }
    assert_eq!(site.gpu_lines(&node).await, ["10:00-11:00 8 8 4"]);
}
