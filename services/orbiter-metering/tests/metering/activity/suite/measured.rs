//! From samples to hours.

use chrono::TimeDelta;
use domain::{Code, time::Tz};
use orbiter_metering::Rollup;
use proto::{baremetal::v1::Node, metering::v1::Meter};

use super::{
    Server,
    series::{BLANK, scrapes},
    site::{Site, config, lease, open, time},
    support::{self, card, export, operator, put},
};

#[tokio::test]
async fn an_exporter_that_stops_for_ten_minutes_leaves_a_gap_and_the_same_bill() {
    let site = Site::start().await;
    let (stopped, steady) = (lease("m1", "10:00", "12:00"), lease("m2", "10:00:03", "10:20:09"));
    site.hold(&[&stopped, &steady]).await;
    let broken = scrapes(&stopped, "09:59", "12:00").except("10:20", "10:30");
    let whole = scrapes(&steady, "09:59", "10:21");
    site.write([broken.gpus(8, 50.0), broken.cpus(4, 25.0), whole.gpus(8, 100.0)]).await;
    support::open(&site.api, Default::default()).await;
    put(&site.api, card("list", "2020-01-01", Meter::GpuHours, "3")).await.unwrap();
    let bill = || async { export(&site.api, operator(Tz::UTC), "2025-03").await.unwrap() };
    let before = bill().await;

    site.roll_up("12:30").await;
    assert_eq!(
        site.gpu_lines(&stopped).await,
        ["10:00-11:00 8 6.666666667 3.333333333 10:20-10:30/8", "11:00-12:00 8 8 4"]
    );
    // A rate needs a second sample.
    assert_eq!(
        site.cpu_lines(&stopped).await,
        ["10:00-11:00 96 79.6 19.9 10:20-10:30:15/96", "11:00-12:00 96 96 24"]
    );
    assert_eq!(site.gpu_lines(&steady).await, ["10:00:03-10:20:09 2.68 2.68 2.68"]);

    let [flagged] = &site.discrepancies().await[..] else { panic!("expected one discrepancy") };
    assert_eq!(flagged.node_id, stopped.node_id);
    assert_eq!(
        [&flagged.held_gpu_hours, &flagged.measured_gpu_hours, &flagged.difference_percent],
        ["16.000000000", "14.666666667", "8.33"]
    );
    assert_eq!(bill().await, before);
    let charge = before.lines().find(|line| line.contains(&stopped.node_id)).unwrap();
    assert!(charge.contains(",16.000000000,3,USD,48.00,"), "{charge}");
    assert_eq!(site.unattributed().await, [""; 0]);
}

#[tokio::test]
async fn only_a_difference_of_over_one_percent_is_flagged() {
    let site = Site::start().await;
    let [within, beyond, silent] = ["m1", "m2", "m3"].map(|id| lease(id, "10:00", "11:40"));
    let gpuless = Node { gpu_count: 0, ..lease("m4", "10:00", "11:40") };
    site.hold(&[&within, &beyond, &silent, &gpuless]).await;
    site.write([
        scrapes(&within, "10:00", "11:40").except("10:30", "10:31").gpus(8, 0.0),
        scrapes(&beyond, "10:00", "11:40").except("10:30", "10:31:15").gpus(8, 0.0),
    ])
    .await;
    site.roll_up("12:00").await;

    let flagged = site.discrepancies().await;
    let flagged: Vec<_> =
        flagged.iter().map(|it| (&*it.machine_id, &*it.difference_percent)).collect();
    assert_eq!(flagged, [("m2", "1.25"), ("m3", "100.00")]);
    assert_eq!(site.gpu_lines(&silent).await[0], "10:00-11:00 8 0 0 10:00-11:00/8");
    assert_eq!(site.gpu_lines(&gpuless).await[0], "10:00-11:00 0 0 0");
}

#[tokio::test]
async fn passes_add_up_across_replicas_and_outages_and_outlive_the_samples() {
    let site = Site::start().await;
    let node = open(&lease("m1", "10:00", "23:00"));
    site.hold(&[&node]).await;
    site.write([scrapes(&node, "10:00", "13:30").gpus(8, 50.0)]).await;
    assert_eq!((site.measured(&node).await.len(), site.discrepancies().await.len()), (0, 0));

    for _ in 0..2 {
        site.roll_up("10:15:09").await;
        assert_eq!(site.gpu_lines(&node).await, ["10:00-10:15 2 2 1"]);
    }

    let closed = devstack::ports::pick().unwrap();
    let cut_off = config(&format!("http://127.0.0.1:{}", closed.number()));
    let failed = Rollup::new(&site.api, &cut_off).unwrap().pass(time("12:00")).await;
    assert_eq!(failed.unwrap_err().code, Code::Unavailable);
    assert_eq!(site.gpu_lines(&node).await, ["10:00-10:15 2 2 1"]);
    assert_eq!(site.discrepancies().await, []);

    // Each replica claims; and one that passes twice at once is like one that has lost its claim.
    let (one, other, now) = (site.rollup(), site.rollup(), time("12:30"));
    tokio::try_join!(one.pass(now), one.pass(now), other.pass(now)).unwrap();
    let expected = ["10:00-11:00 8 8 4", "11:00-12:00 8 8 4", "12:00-12:30 4 4 2"];
    assert_eq!(site.gpu_lines(&node).await, expected);
    assert_eq!(site.discrepancies().await, []);

    let emptied = Server::start().await;
    let rollup = Rollup::new(&site.api, &config(emptied.url())).unwrap();
    for _ in 0..10 {
        rollup.pass(time("12:00") + TimeDelta::days(3)).await.unwrap();
    }
    let lines = site.gpu_lines(&node).await;
    assert_eq!(lines[..2], expected[..2]);
    assert_eq!(lines[2], "12:00-13:00 8 4 2 12:30-13:00/8");
}

#[tokio::test]
async fn an_exporters_oddities_neither_add_nor_hide_a_gpu() {
    let site = Site::start().await;
    let nodes = ["blank", "mig", "churn", "forged", "jitter"]
        .map(|id| Node { gpu_count: 2, ..lease(id, "10:00", "10:30") });
    site.hold(&nodes.each_ref()).await;
    let [blank, mig, churn, forged, mut jitter] =
        nodes.each_ref().map(|it| scrapes(it, "10:00", "10:30"));

    let blanks = |at| match at {
        at if at < time("10:15") => 50.0,
        at if at < time("10:20") => BLANK,
        at if at < time("10:25") => 2_147_483_634.0,
        _ => f64::NAN,
    };
    let instance =
        |id: u32, share: f64| mig.gpu(1, "PROF_GR_ENGINE_ACTIVE", |_| share).with("GPU_I_ID", id);
    let pod = |name, from, to| {
        let gpus = churn.clone().except(from, to).gpus(1, 50.0);
        gpus.into_iter().map(|it| it.with("pod", name)).collect()
    };
    // On a slot's edge, so that every other slot gets two samples and the rest none.
    for (index, at) in jitter.times.iter_mut().enumerate() {
        *at += TimeDelta::milliseconds(if index % 2 == 0 { -6950 } else { -7050 });
    }
    site.write([
        vec![blank.gpu(0, "DEV_GPU_UTIL", |_| 50.0), blank.gpu(1, "DEV_GPU_UTIL", blanks)],
        vec![mig.gpu(0, "DEV_GPU_UTIL", |_| 50.0), mig.gpu(0, "PROF_GR_ENGINE_ACTIVE", |_| 0.1)],
        vec![instance(1, 0.25), instance(2, 0.75), instance(3, BLANK)],
        pod("first", "10:20", "10:30"),
        pod("second", "10:00", "10:10"),
        vec![churn.gpu(1, "DEV_GPU_UTIL", |_| 50.0).with("exporter", "node")],
        forged.gpus(20, 50.0),
        forged.cpus(2, -500.0),
        jitter.gpus(2, 50.0),
    ])
    .await;
    site.roll_up("11:00").await;

    let [blank, mig, churn, forged, jitter] = &nodes;
    assert_eq!(site.gpu_lines(blank).await, ["10:00-10:30 1 0.75 0.375 10:15-10:30/1"]);
    assert_eq!(site.gpu_lines(churn).await, ["10:00-10:30 1 0.5 0.25 10:00-10:30/1"]);
    for node in [mig, forged, jitter] {
        assert_eq!(site.gpu_lines(node).await, ["10:00-10:30 1 1 0.5"], "{}", node.machine_id);
    }
    assert_eq!(site.cpu_lines(forged).await, ["10:00-10:30 48 47.6 0 10:00-10:00:15/96"]);
}

#[tokio::test]
async fn a_reading_goes_to_whoever_held_the_machine_then() {
    let site = Site::start().await;
    let first = lease("m1", "10:00", "10:15");
    let foreign = Node { tenant_id: "rival".into(), ..lease("m1", "10:15", "10:30") };
    let last = lease("m1", "10:30", "10:45");
    site.hold(&[&first, &foreign, &open(&last)]).await;
    // Service discovery is a minute behind each time.
    let scraped = |node, from, to| {
        let busy = |at| if (time("10:15")..time("10:30")).contains(&at) { 100.0 } else { 0.0 };
        let scrapes = scrapes(node, from, to);
        (0..8).map(|index| scrapes.gpu(index, "DEV_GPU_UTIL", busy)).collect()
    };
    site.write([
        scraped(&first, "10:00", "10:16"),
        scraped(&foreign, "10:16", "10:31"),
        scraped(&last, "10:31", "10:45"),
    ])
    .await;
    site.roll_up("10:45").await;

    assert_eq!(site.gpu_lines(&first).await, ["10:00-10:15 2 2 0"]);
    // The first slot reaches back into the lease before.
    assert_eq!(site.gpu_lines(&last).await, ["10:30-10:45 2 1.966666667 0 10:30-10:30:15/8"]);
    assert_eq!(site.measured(&foreign).await, []);
    assert_eq!(site.unattributed().await, [""; 0]);
}
