use devstack::testing::eventually;
use domain::{Code, Identity, Service, time};
use futures::future::join_all;
use mesh::audit::{BEGUN, ENDED, event};
use proto::{auth::v1::AuditEntry, events::v1::Event, time::Timestamp};
use serde_json::json;

use super::{Keeper, SENDER, change, in_days};

#[tokio::test]
async fn an_entry_gets_one_record_however_its_events_arrive() {
    let keeper = Keeper::start().await;
    let mut expected = Vec::new();
    let orders: [&[&[&str]]; 6] = [
        &[&[ENDED], &[ENDED]],
        &[&[BEGUN], &[ENDED]],
        &[&[ENDED], &[BEGUN]],
        &[&[BEGUN, ENDED], &[BEGUN, ENDED]],
        &[&[ENDED, BEGUN, ENDED]],
        &[&[BEGUN, BEGUN], &[BEGUN], &[ENDED], &[BEGUN]],
    ];
    for deliveries in orders {
        let entry = change("acme", "ada");
        for kinds in deliveries {
            let events = kinds.iter().map(|kind| event(kind, &entry)).collect();
            keeper.deliver_as(Identity::Service(SENDER), events).await.unwrap();
        }
        expected.push(entry);
    }
    keeper.log.record_overdue(in_days(1)).await.unwrap();
    assert_eq!(keeper.entries().await, expected);
    assert_eq!(keeper.records().await, 1..=6);
}

#[tokio::test]
async fn a_change_that_does_not_end_in_time_is_unknown_and_its_end_is_still_recorded() {
    let keeper = Keeper::start().await;
    let entry = [change("acme", "ada")];
    keeper.deliver(BEGUN, &entry).await;
    keeper.log.record_overdue(time::now()).await.unwrap();
    assert_eq!(keeper.entries().await, []);

    keeper.log.record_overdue(in_days(1)).await.unwrap();
    for kind in [BEGUN, ENDED, ENDED, BEGUN] {
        keeper.deliver(kind, &entry).await;
        keeper.log.record_overdue(in_days(1)).await.unwrap();
    }
    let [entry] = entry;
    let unknown = AuditEntry { result: "UNKNOWN".into(), ..entry.clone() };
    assert_eq!(keeper.entries().await, [unknown, entry]);
    assert_eq!(keeper.records().await, 1..=2);
}

#[tokio::test]
async fn the_chores_run_by_themselves_and_outlast_failures() {
    let settings = json!({"pending_timeout": "1s", "checkpoint_every": "1s"});
    let keeper = Keeper::start().await.with(settings).await;
    keeper.deliver(BEGUN, &[change("acme", "ada")]).await;
    // A sequence counts the failures, since it is not rolled back with them.
    let failing = "CREATE SEQUENCE tries;
        ALTER TABLE audit_records ADD CHECK (nextval('tries') > 2)";
    keeper.run(failing).await.unwrap();

    let chores = tokio::spawn(keeper.log.clone().maintain());
    eventually("a checkpoint at the overdue entry", || async {
        keeper.texts("SELECT seq::text FROM audit_checkpoints").await.pop()
    })
    .await;
    chores.abort();
    assert_eq!(keeper.texts("SELECT last_value::text FROM tries").await, ["3"]);
    assert_eq!(keeper.records().await, 1..=1);
}

#[tokio::test]
async fn replicas_that_get_the_same_events_at_once_keep_one_chain() {
    let keeper = Keeper::start().await;
    let entries = &Vec::from_iter((0..1500).map(|n| change("acme", &format!("p{}", n % 20))));
    let replicas = [BEGUN, ENDED, BEGUN, ENDED].map(async |kind| {
        let replica = keeper.with(json!({})).await;
        join_all(entries.chunks(100).map(|chunk| replica.deliver(kind, chunk))).await;
    });
    join_all(replicas).await;
    keeper.log.record_overdue(in_days(1)).await.unwrap();
    assert_eq!(keeper.records().await, 1..=1500);
    assert_eq!(keeper.texts("SELECT holder FROM audit_keys").await.len(), 20);
}

#[tokio::test]
async fn the_certificate_says_which_service_an_entry_is_from() {
    let keeper = Keeper::start().await;
    let entry = change("acme", "ada");
    let events = || vec![event(ENDED, &entry)];
    let refusal = keeper.deliver_as(Identity::Portal, events()).await.unwrap_err();
    assert_eq!(refusal.code, Code::Forbidden);

    for service in [Service::AlertRelay, SENDER] {
        keeper.deliver_as(Identity::Service(service), events()).await.unwrap();
    }
    let services = Vec::from_iter(keeper.entries().await.into_iter().map(|entry| entry.service));
    assert_eq!(services, ["alert-relay", "baremetal-manager"]);
}

#[tokio::test]
async fn odd_events_are_recorded_and_hold_up_nothing() {
    let keeper = Keeper::start().await;
    let huge = "é".repeat(100_000);
    let clipped = AuditEntry {
        action: "All\0ocate".into(),
        tenant_id: "acme\0".into(),
        actor_id: huge.clone(),
        correlation_id: huge.clone(),
        kind: 99,
        time: Some(Timestamp { seconds: i64::MAX, nanos: -1 }),
        details: (0..1000).map(|n| (format!("{n}\0"), huge[..1000].to_owned())).collect(),
        ..change("acme", "ada")
    };
    let precise = AuditEntry {
        time: Some(Timestamp { seconds: 1, nanos: 123_456_789 }),
        ..change("acme", "ada")
    };
    let good = || event(ENDED, &change("acme", "ada"));
    let mut undecodable = good();
    undecodable.data.as_mut().unwrap().value = vec![0xff; 3];
    let events = vec![
        event(BEGUN, &clipped),
        event(ENDED, &precise),
        event(ENDED, &AuditEntry { entry_id: "\0".into(), ..change("acme", "ada") }),
        undecodable,
        Event { data: None, event_id: "\0".into(), ..good() },
        Event { r#type: "node.active".into(), ..good() },
    ];
    for _ in 0..2 {
        keeper.deliver_as(Identity::Service(SENDER), events.clone()).await.unwrap();
        keeper.log.record_overdue(in_days(1)).await.unwrap();
    }

    assert_eq!(keeper.records().await, 1..=6);
    let entries = keeper.entries().await;
    assert_eq!(entries.iter().filter(|entry| entry.action == "SendUnreadableEntry").count(), 4);
    let kept = entries.iter().find(|entry| entry.entry_id == clipped.entry_id).unwrap();
    assert_eq!((&*kept.action, &*kept.tenant_id), ("All\u{fffd}ocate", "acme\u{fffd}"));
    assert_eq!((kept.actor_id.len(), &*kept.details["clipped"]), (256, "true"));
}
