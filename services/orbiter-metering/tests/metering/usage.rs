use chrono::TimeDelta;
use domain::{
    Code, Role,
    money::Decimal,
    time::{self, Tz},
};
use orbiter_metering::Api;
use proto::{
    baremetal::v1::{Node, NodeState},
    events::v1::Event,
    metering::v1::{GetUsageRequest, Granularity, GroupBy, UsageBucket, UsageTotals},
};

use crate::{books::*, support::*};

async fn totals(api: &Api, zone: Tz, from: &str, to: &str) -> UsageTotals {
    usage(api, operator(zone), from, to).await.unwrap().totals.unwrap()
}

async fn ever(api: &Api) -> UsageTotals {
    totals(api, Tz::UTC, "2000-01-01", "9999-01-01").await
}

fn two_hours() -> Node {
    held("2025-03-10T10:00:00Z", "2025-03-10T12:00:00Z")
}

#[tokio::test]
async fn a_month_ends_at_the_tenants_midnight() {
    let api = service().await;
    deliver(&api, [event(&held("2025-01-31T18:00:00Z", "2025-01-31T19:00:00Z"))]).await;

    let zero = "0.000000000".to_owned();
    let half_an_hour = UsageTotals {
        gpu_hours: "4.000000000".into(),
        cpu_hours: "48.000000000".into(),
        node_hours: "0.500000000".into(),
        cluster_hours: zero.clone(),
        slurm_gpu_hours: zero.clone(),
        storage_gb_hours: zero.clone(),
        ib_tb: zero,
    };
    assert_eq!(totals(&api, Tz::Asia__Kolkata, "2025-01-01", "2025-02-01").await, half_an_hour);
    assert_eq!(totals(&api, Tz::Asia__Kolkata, "2025-02-01", "2025-03-01").await, half_an_hour);
}

#[tokio::test]
async fn repeats_and_order_do_not_matter() {
    let node = two_hours();
    let (start, end) = (event(&while_active(&node)), event(&node));
    for history in [vec![&start, &end], vec![&end, &start], vec![&start, &end, &end, &start]] {
        let api = service().await;
        for event in history {
            deliver(&api, [event.clone()]).await;
        }
        assert_eq!(ever(&api).await.gpu_hours, "16.000000000");
    }
}

#[tokio::test]
async fn milliseconds_are_summed_before_they_are_rounded() {
    let api = service().await;
    let blink = || event(&held("2025-03-10T10:00:00.000Z", "2025-03-10T10:00:00.001Z"));
    deliver(&api, (0..36).map(|_| blink())).await;
    assert_eq!(ever(&api).await.node_hours, "0.000010000");
}

#[tokio::test]
async fn a_node_that_was_never_held_costs_nothing() {
    let api = service().await;
    let failed = Node { state: NodeState::Failed.into(), active_at: None, ..two_hours() };
    let reversed = held("2025-03-10T12:00:00Z", "2025-03-10T10:00:00Z");
    deliver(&api, [event(&failed), event(&reversed)]).await;

    let usage = usage(&api, operator(Tz::UTC), "2000-01-01", "").await.unwrap();
    assert_eq!(usage.totals.unwrap().node_hours, "0.000000000");
    assert_eq!(usage.projects, []);
}

#[tokio::test]
async fn an_open_lease_counts_up_to_now_and_no_further() {
    let api = service().await;
    let active_at = Some(proto::time::encode(time::now() - TimeDelta::hours(3)));
    deliver(&api, [event(&Node { active_at, ..while_active(&two_hours()) })]).await;

    let hours: Decimal = ever(&api).await.node_hours.parse().unwrap();
    assert!((Decimal::new(300, 2)..Decimal::new(302, 2)).contains(&hours), "{hours}");
}

#[tokio::test]
async fn a_node_that_is_gone_stops_costing_even_without_an_end() {
    let api = service().await;
    let endless = event(&Node { billed_until: None, ..two_hours() });
    deliver(&api, [Event { time: at("2025-03-10T11:00:00Z"), ..endless }]).await;
    assert_eq!(ever(&api).await.node_hours, "1.000000000");
}

#[tokio::test]
async fn odd_events_do_not_spoil_their_batch() {
    let api = service().await;
    let batch = [
        Event::default(),
        Event { data: None, ..event(&two_hours()) },
        event(&Node { tenant_id: "no\0tenant".into(), ..two_hours() }),
        event(&Node { version: u64::MAX, ..two_hours() }),
        event(&Node { active_at: at("0001-01-01T00:00:00Z"), ..two_hours() }),
        event(&two_hours()),
    ];
    deliver(&api, batch).await;
    assert_eq!(ever(&api).await.node_hours, "2.000000000");
}

#[tokio::test]
async fn callers_see_only_their_own_scope() {
    let api = service().await;
    let speech = Node { project_id: "speech".into(), gpu_count: 1, ..two_hours() };
    let foreign = Node { tenant_id: "globex".into(), ..two_hours() };
    deliver(&api, [event(&two_hours()), event(&speech), event(&foreign)]).await;
    let seen_by = async |call| {
        let usage = usage(&api, call, "2025-03-01", "2025-04-01").await?;
        let projects =
            usage.projects.iter().map(|it| format!("{} {}", it.project_id, it.gpu_hours));
        Ok::<_, domain::Error>((usage.totals.unwrap().gpu_hours, projects.collect::<Vec<_>>()))
    };

    let (total, projects) = seen_by(member(Role::TenantViewer, TENANT, "")).await.unwrap();
    assert_eq!(total, "18.000000000");
    assert_eq!(projects, ["speech 2.000000000", "vision 16.000000000"]);

    let (total, projects) = seen_by(member(Role::CellViewer, TENANT, "speech")).await.unwrap();
    assert_eq!(total, "2.000000000");
    assert_eq!(projects, ["speech 2.000000000"]);

    let stranger = seen_by(member(Role::TenantViewer, "globex", "")).await;
    assert_eq!(stranger.unwrap_err().code, Code::Forbidden);
}

#[tokio::test]
async fn the_window_defaults_to_this_month_and_must_not_be_reversed() {
    let (api, zone) = (service().await, Tz::Asia__Kolkata);
    let default = usage(&api, operator(zone), "", "").await.unwrap();
    let local = |time: Option<_>| proto::time::decode(time.unwrap()).unwrap().with_timezone(&zone);
    let first = local(default.to).format("%Y-%m-01 00:00:00 IST").to_string();
    assert_eq!(local(default.from).to_string(), first);

    for (from, to, field) in [("2025-02-01", "2025-01-01", "to:"), ("soon", "", "from:")] {
        let error = usage(&api, operator(zone), from, to).await.unwrap_err();
        assert!(error.code == Code::InvalidArgument && error.detail.starts_with(field), "{error}");
    }
}

fn node_hours(totals: Option<&UsageTotals>) -> String {
    decimal(&totals.unwrap().node_hours).normalize().to_string()
}

fn by(granularity: Granularity, from: &str, to: &str) -> GetUsageRequest {
    let (from, to) = (from.into(), to.into());
    GetUsageRequest { from, to, granularity: granularity.into(), ..Default::default() }
}

#[tokio::test]
async fn buckets_follow_the_tenants_clock() {
    for (zone, granularity, from, to, expected) in [
        (Tz::Europe__Berlin, Granularity::Day, "2025-03-29", "2025-04-01", "24 23 24"),
        (Tz::America__New_York, Granularity::Day, "2025-11-01", "2025-11-04", "24 25 24"),
        (Tz::Australia__Lord_Howe, Granularity::Day, "2025-04-06", "2025-04-07", "24.5"),
        // Its day begins at one o'clock.
        (Tz::America__Santiago, Granularity::Day, "2025-09-06", "2025-09-09", "24 23 24"),
        (Tz::Europe__Berlin, Granularity::Month, "2025-02-15", "2025-04-02", "336 743 24"),
        (
            Tz::Asia__Kolkata,
            Granularity::Hour,
            "2025-03-10T10:00:00Z",
            "2025-03-10T12:00:00Z",
            "0.5 1 0.5",
        ),
        (Tz::UTC, Granularity::Month, "2024-11-01", "2025-02-01", "0 0 744"),
    ] {
        let books = Books::open(zone, "USD").await;
        books.hold("2025-01-01T00:00:00Z", "2026-01-01T00:00:00Z").await;
        let buckets = books.usage(by(granularity, from, to)).await.unwrap().buckets;
        let hours = |bucket: &UsageBucket| node_hours(bucket.totals.as_ref());
        assert_eq!(Vec::from_iter(buckets.iter().map(hours)).join(" "), expected, "{zone} {from}");
    }
}

#[tokio::test]
async fn usage_is_grouped_and_narrowed_by_project_resource_flavor_and_label() {
    let books = Books::open(Tz::UTC, "USD").await;
    let labelled =
        |team: &str, node| Node { labels: [("team".into(), team.into())].into(), ..node };
    let nodes = [
        labelled("red", two_hours()),
        labelled("red", Node { project_id: "speech".into(), ..two_hours() }),
        labelled("it's blue", Node { flavor: "cpu-32".into(), ..two_hours() }),
        held("2025-03-10T10:00:00Z", "2025-03-10T11:00:00Z"),
    ];
    deliver(&books, nodes.iter().map(event)).await;
    let march = || by(Granularity::Unspecified, "2025-03-01", "2025-04-01");
    let groups = async |group_by: GroupBy, label_key: &str| {
        let (group_by, label_key) = (group_by.into(), label_key.into());
        let mut request = GetUsageRequest { group_by, label_key, page_size: 1, ..march() };
        let mut found = Vec::new();
        loop {
            let page = books.usage(request.clone()).await.unwrap();
            assert_eq!(node_hours(page.totals.as_ref()), "7");
            found.extend(
                page.groups
                    .iter()
                    .map(|it| format!("{}:{}", it.key, node_hours(it.totals.as_ref()))),
            );
            if page.next_page_token.is_empty() {
                return found;
            }
            request.page_token = page.next_page_token;
        }
    };

    assert_eq!(groups(GroupBy::Project, "").await, ["speech:2", "vision:5"]);
    assert_eq!(groups(GroupBy::Flavor, "").await, ["cpu-32:2", "h100-8:5"]);
    assert_eq!(groups(GroupBy::Label, "team").await, [":1", "it's blue:2", "red:4"]);
    assert_eq!(groups(GroupBy::Resource, "").await[3], format!("{}:1", nodes[3].node_id));
    for (request, hours) in [
        (GetUsageRequest { label: vec!["team=red".into()], ..march() }, "4"),
        (GetUsageRequest { label: vec!["team=red".into(), "size=xl".into()], ..march() }, "0"),
        (GetUsageRequest { resource: nodes[3].node_id.clone(), ..march() }, "1"),
    ] {
        assert_eq!(node_hours(books.usage(request).await.unwrap().totals.as_ref()), hours);
    }
}

#[tokio::test]
async fn an_unsound_question_names_its_field() {
    let books = Books::open(Tz::UTC, "USD").await;
    let blank = GetUsageRequest::default;
    for (request, field) in [
        (by(Granularity::Hour, "2000-01-01", "2025-01-01"), "granularity: "),
        (GetUsageRequest { group_by: GroupBy::Label.into(), ..blank() }, "label_key: "),
        (GetUsageRequest { label: vec!["team".into()], ..blank() }, "label: "),
    ] {
        assert_refused(books.usage(request).await, Code::InvalidArgument, field);
    }
}
