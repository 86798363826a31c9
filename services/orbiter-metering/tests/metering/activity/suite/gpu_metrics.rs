//! The series of each GPU.

use std::collections::BTreeSet;

use proto::{
    baremetal::v1::Node,
    metering::v1::{GetGpuMetricsRequest, GpuPoint, GpuSeries},
};

use super::{
    series::{BLANK, Scrapes, scrapes},
    site::{Site, clock, lease, metrics_request, time},
};

/// Each point as "time utilisation".
fn points(series: &GpuSeries) -> Vec<String> {
    let point = |it: &GpuPoint| format!("{} {}", clock(it.time), it.utilization_percent.unwrap());
    series.points.iter().map(point).collect()
}

#[tokio::test]
async fn each_gpu_has_its_means_and_a_gap_has_no_points() {
    let site = Site::start().await;
    let node = lease("m1", "10:00", "11:00");
    site.hold(&[&node]).await;
    let scraped = scrapes(&node, "10:00", "10:30").except("10:10", "10:20");
    let step = |at| if at < time("10:02:30") { 20.0 } else { 60.0 };
    site.write([
        vec![
            scraped.gpu(0, "DEV_GPU_UTIL", step),
            scraped.gpu(0, "DEV_FB_USED", |_| 20_000.0),
            scraped.gpu(0, "DEV_FB_FREE", |_| 60_000.0),
            scraped.gpu(0, "DEV_GPU_TEMP", |at| if at == time("10:01:07") { BLANK } else { 55.0 }),
            scraped.gpu(0, "DEV_POWER_USAGE", |_| 312.5),
        ],
        vec![
            scraped
                .clone()
                .except("10:03", "11:00")
                .gpu(1, "DEV_GPU_UTIL", |_| 5.0)
                .with("pod", "a"),
            scraped
                .clone()
                .except("10:00", "10:03")
                .gpu(1, "DEV_GPU_UTIL", |_| 5.0)
                .with("pod", "b"),
            scraped.gpu(1, "DEV_POWER_USAGE", |_| 140_737_488_355_330.0),
            scraped.gpu(1, "DEV_GPU_TEMP", |_| f64::INFINITY),
        ],
        [3, 10]
            .map(|id| scraped.gpu(2, "PROF_GR_ENGINE_ACTIVE", |_| 0.75).with("GPU_I_ID", id))
            .into(),
        vec![scraped.gpu(3, "DEV_GPU_UTIL", |_| 1.0).with("exporter", "node")],
    ])
    .await;

    let metrics = site.metrics(metrics_request("09:00", "12:00", "5m")).await.unwrap();
    assert_eq!((metrics.step_seconds, &*metrics.next_page_token), (300, ""));
    let names: Vec<_> = metrics.items.iter().map(|it| (&*it.gpu, &*it.mig_instance)).collect();
    assert_eq!(names, [("0", ""), ("1", ""), ("2", "3"), ("2", "10")]);
    let [whole, churned, instance, _] = &metrics.items[..] else { panic!("expected four series") };
    assert_eq!([&*whole.node_id, &whole.uuid, &whole.model], [&*node.node_id, "GPU-0", "H100"]);
    assert_eq!(points(whole), ["10:00 40", "10:05 60", "10:20 60", "10:25 60"]);
    let first = GpuPoint {
        time: Some(proto::time::encode(time("10:00"))),
        utilization_percent: Some(40.0),
        memory_used_mib: Some(20_000.0),
        memory_percent: Some(25.0),
        temperature_celsius: Some(55.0),
        power_watts: Some(312.5),
    };
    assert_eq!(whole.points[0], first);
    let bare = GpuPoint { time: first.time, utilization_percent: Some(5.0), ..Default::default() };
    assert_eq!((churned.points[0], churned.points.len()), (bare, 4));
    assert_eq!(points(instance)[0], "10:00 75");

    // Enough steps for VictoriaMetrics to move them, if it were let.
    let fine = site.metrics(metrics_request("10:00", "11:00", "")).await.unwrap();
    let fine = (fine.step_seconds, points(&fine.items[0]));
    assert_eq!((fine.0, fine.1.len()), (15, 80));
    assert_eq!(fine.1[9..11], ["10:02:15 20", "10:02:30 60"]);
    assert_eq!(fine.1[39..41], ["10:09:45 60", "10:20 60"]);
}

#[tokio::test]
async fn not_one_sample_of_the_holder_before_or_after_shows() {
    let site = Site::start().await;
    let (from, until) = ("10:10:07.25", "10:40:07.25");
    let rival = |from, until| Node { tenant_id: "rival".into(), ..lease("m1", from, until) };
    let ours = lease("m1", from, until);
    site.hold(&[&rival("09:00", from), &ours, &rival(until, "12:00")]).await;
    // Even under our own label, and a millisecond to either side of the lease.
    let mut scraped = scrapes(&ours, "10:00", "11:00");
    scraped.times.extend([time("10:10:07.249"), time(until)]);
    scraped.times.sort();
    let value = |at| if (time(from)..time(until)).contains(&at) { 10.0 } else { 100.0 };
    let elsewhere = Scrapes { machine_id: "m2".into(), ..scraped.clone() };
    site.write([vec![scraped.gpu(0, "DEV_GPU_UTIL", value)], elsewhere.gpus(2, 100.0)]).await;

    for (step, count) in [("15", 120), ("17s", 107), ("7m", 5), ("1h", 1), ("1d", 1)] {
        let metrics = site.metrics(metrics_request("09:00", "12:00", step)).await.unwrap();
        let [series] = &metrics.items[..] else { panic!("{step}: {:?}", metrics.items) };
        let points = points(series);
        assert!(points.iter().all(|point| point.ends_with(" 10")), "{step}: {points:?}");
        assert!(points.len().abs_diff(count) <= 1, "{step}: {}", points.len());
    }
    let before = site.metrics(metrics_request("09:00", from, "")).await.unwrap();
    let after = site.metrics(metrics_request(until, "12:00", "")).await.unwrap();
    assert_eq!((before.items.len(), after.items.len()), (0, 0));
}

#[tokio::test]
async fn a_reply_is_bounded_and_its_pages_hold_every_node() {
    let site = Site::start().await;
    let nodes: Vec<_> = (0..6).map(|index| lease(&format!("m{index}"), "06:00", "12:00")).collect();
    site.hold(&nodes.iter().collect::<Vec<_>>()).await;
    let count = |node: &Node| if node.machine_id == "m0" { 200 } else { 8 };
    site.write(nodes.iter().map(|node| scrapes(node, "10:00", "10:01").gpus(count(node), 1.0)))
        .await;

    // A node may have 8 times 1,440 points here, so four make a page.
    for (page_size, expected) in [(0, &[4, 2][..]), (3, &[3, 3])] {
        let (mut pages, mut series, mut page_token) = (Vec::new(), 0, String::new());
        while pages.is_empty() || !page_token.is_empty() {
            let request = metrics_request("06:00", "12:00", "15s");
            let page = site
                .metrics(GetGpuMetricsRequest { page_size, page_token, ..request })
                .await
                .unwrap();
            pages.push(page.items.iter().map(|it| &it.node_id).collect::<BTreeSet<_>>().len());
            series += page.items.len();
            page_token = page.next_page_token;
        }
        assert_eq!((&pages[..], series), (expected, 64 + 5 * 8));
    }
}
