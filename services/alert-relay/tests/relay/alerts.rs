use std::time::Duration;

use alert_relay::{IntakeConfig, Relay};
use chrono::TimeDelta;
use devstack::testing::eventually;
use domain::time::{self, Time};
use mesh::UserCall;
use prost_types::Any;
use proto::{
    baremetal::v1::Node,
    events::v1::{Alert, AlertStatus, Audience, Event},
    relay::v1::alert_service_server::AlertService,
};
use serde_json::{Value, json};

use crate::support::*;

fn ago(minutes: i64) -> Time {
    time::now() - TimeDelta::minutes(minutes)
}

/// Oldest first.
async fn alerts(relay: &Relay, call: UserCall) -> Vec<Alert> {
    answer(relay.list_alerts(call.join(Default::default())).await)
        .unwrap()
        .items
        .into_iter()
        .rev()
        .collect()
}

/// The news that a tenant has held the machine "m1" since so many minutes ago, and perhaps until.
fn lease(tenant_id: &str, since: i64, until: Option<i64>) -> Event {
    let (event, at) = (life(tenant_id).0, |minutes| proto::time::encode(ago(minutes)));
    let (node_id, active_at, billed_until) =
        (event.resource_id.clone(), Some(at(since)), until.map(at));
    let node =
        Node { node_id, machine_id: "m1".into(), active_at, billed_until, ..Node::default() };
    Event { data: Some(Any::from_msg(&node).unwrap()), ..event }
}

fn on_machine(name: &str, minutes_ago: i64, mut labels: Value) -> Value {
    (labels["alertname"], labels["machine_id"], labels["audience"]) =
        (name.into(), "m1".into(), "both".into());
    json!({"labels": labels, "startsAt": ago(minutes_ago)})
}

#[tokio::test]
async fn repeats_from_either_source_are_one_alert_and_late_ones_change_nothing() {
    let site = Site::new().await;
    let relay = site.connect().await.unwrap();
    let (began, ended, again) = (ago(30), ago(20), ago(10));
    let direct = |replica: &str, from: Time, to: Time| json!([{"labels": {"alertname": "Hot", "replica": replica}, "startsAt": from, "endsAt": to}]);
    let relayed = async |status: &str, ends_at: Value| {
        let alert = json!({"status": status, "labels": {"alertname": "Hot"}, "startsAt": began, "endsAt": ends_at});
        let notification = json!({"version": "4", "status": "firing", "alerts": [alert]});
        assert_eq!(post(&relay, "/alertmanager", notification.to_string()).await.0, 200);
    };
    let states =
        async || Vec::from_iter(alerts(&relay, operator()).await.iter().map(Alert::status));

    tokio::join!(
        raise(&relay, direct("a", began, ago(-4))),
        raise(&relay, direct("b", ago(29), ago(-4)))
    );
    relayed("firing", "0001-01-01T00:00:00Z".into()).await;
    assert_eq!(states().await, [AlertStatus::Firing]);
    relayed("resolved", json!(ended)).await;
    raise(&relay, direct("a", began, ago(-4))).await;
    assert_eq!(states().await, [AlertStatus::Resolved]);
    raise(&relay, direct("a", again, ago(-4))).await;
    raise(&relay, direct("b", began, ended)).await;
    assert_eq!(states().await, [AlertStatus::Resolved, AlertStatus::Firing]);
}

#[tokio::test]
async fn a_sender_whose_clock_is_a_little_ahead_resolves_its_alert() {
    let relay = Site::new().await.connect().await.unwrap();
    let mut alert = json!({"labels": {"alertname": "Hot"}, "startsAt": ago(5)});
    raise(&relay, json!([alert])).await;
    alert["endsAt"] = json!(time::now() + TimeDelta::milliseconds(900));
    raise(&relay, json!([alert])).await;
    assert_eq!(alerts(&relay, operator()).await[0].status(), AlertStatus::Resolved);
}

#[tokio::test]
async fn a_malformed_alert_is_named_and_its_batch_is_kept() {
    let relay = Site::new().await.connect().await.unwrap();
    let bad = [
        r#"7"#,
        r#"{"labels":{}}"#,
        r#"{"labels":{"alertname":"A"},"startsAt":"noon"}"#,
        r#"{"labels":{"alertname":"\ud800"}}"#,
        r#"{"labels":{"alertname":"B","machine_id":"a b"}}"#,
    ];
    let good = [
        &br#"{"labels":{"alertname":"Nul\u0000","severity":"odd","x":""#[..],
        b"\xff",
        br#""},"annotations":null}"#,
    ]
    .concat();
    let body = [b"[", bad.join(",").as_bytes(), b",", &good, b"]"].concat();
    let (status, receipt) = post(&relay, "/api/v2/alerts", body).await;
    let receipt: Value = receipt.parse().unwrap();
    assert_eq!(
        (status, &receipt["accepted"], receipt["rejected"].as_array().unwrap().len()),
        (200, &json!(1), 5)
    );
    assert_eq!(
        receipt["rejected"][1],
        json!({"index": 1, "reason": "labels.alertname: is required"})
    );
    assert_eq!(alerts(&relay, operator()).await[0].name, "Nul ");
    assert_eq!(post(&relay, "/alertmanager", "[]").await.0, 400);
}

#[tokio::test]
async fn an_alert_is_theirs_who_held_the_machine_when_it_began() {
    let relay = Site::new().await.connect().await.unwrap();
    let (earlier, present) = (lease("acme", 60, Some(40)), lease("globex", 20, None));
    deliver(&relay, &[&earlier, &present]).await;
    let batch = [
        on_machine("then", 50, json!({})),
        on_machine("between", 30, json!({})),
        on_machine("now", 10, json!({"job": "gpuaas", "tenant_id": "acme"})),
        on_machine("stale target", 10, json!({"node_id": earlier.resource_id})),
        json!({"labels": {"alertname": "forged", "audience": "tenant", "job": "nodes", "tenant_id": "acme"}}),
    ];
    raise(&relay, batch.into()).await;

    let owners =
        alerts(&relay, operator()).await.into_iter().map(|it| (it.audience(), it.tenant_id));
    let (nobody, theirs) =
        (|| (Audience::Operators, String::new()), |id: &str| (Audience::Both, id.to_owned()));
    assert_eq!(
        Vec::from_iter(owners),
        [theirs("acme"), nobody(), theirs("globex"), nobody(), nobody()]
    );
    assert_eq!(alerts(&relay, member("vision")).await[0].node_id, earlier.resource_id);
    assert_eq!(alerts(&relay, member("speech")).await, []);
}

#[tokio::test]
async fn a_tenant_hears_of_an_alert_that_came_before_the_news_of_its_lease() {
    let site = Site::new().await;
    let ((relay, _running), late) = (site.start().await, lease("acme", 5, None));
    raise(
        &relay,
        json!([on_machine(
            "early",
            6,
            json!({"node_id": late.resource_id, "instance": "10.250.0.7:9400"})
        )]),
    )
    .await;
    deliver(&relay, &[&late]).await;
    let calls = site.portal.take(2).await;
    let alert = calls.iter().find(|call| call.path.ends_with("/alerts")).unwrap().json();
    assert_eq!((&alert["tenantid"], &alert["data"]["details"]), (&json!("acme"), &json!({})));
}

#[tokio::test]
async fn an_alert_lapses_only_while_the_rule_engine_is_heard() {
    let mut site = Site::new().await;
    site.config.intake = Some(IntakeConfig {
        clients: vec!["a".parse().unwrap()],
        silence: Duration::from_secs(1),
        ..Default::default()
    });
    let (relay, _running) = site.start().await;
    let watchdog = json!({"labels": {"alertname": "Watchdog"}});
    raise(&relay, json!([watchdog, {"labels": {"alertname": "Hot"}, "endsAt": time::now() + TimeDelta::seconds(4)}])).await;
    let states = async || {
        Vec::from_iter(
            alerts(&relay, operator())
                .await
                .iter()
                .map(|it| format!("{} {:?}", it.name, it.status())),
        )
    };

    let silent = eventually("the silence", || async {
        Some(states().await).filter(|states| states.len() == 2)
    })
    .await;
    assert_eq!(silent, ["Hot Firing", "MonitoringSilent Firing"]);
    eventually("both to end", || async {
        raise(&relay, json!([watchdog])).await;
        (states().await[..2] == ["Hot Resolved", "MonitoringSilent Resolved"]).then_some(())
    })
    .await;
}
