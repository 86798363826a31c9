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
    metering::v1::UsageTotals,
};

use crate::support::*;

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
