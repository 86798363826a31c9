//! `delivered`: at least once, and in order per resource.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use ::mongodb::bson::{Document, doc};
use devstack::testing::eventually;
use domain::{Error, Service};
use futures::{TryStreamExt, future::join_all};
use parking_lot::Mutex;
use proto::events::v1::Event;
use store::{Database, Mongo, Transaction, outbox};

use crate::bench::{Bench, Job, Store};

on_both_stores!(
    events_keep_their_order_across_replicas,
    a_consumer_that_is_down_delays_no_other,
    a_late_commit_is_not_skipped,
    a_backlog_of_large_events_arrives_in_messages_that_fit,
);

#[derive(Default)]
struct Consumer {
    down: AtomicBool,
    inbox: Mutex<Vec<Event>>,
}

impl Consumer {
    fn relayed<D: Store>(self, bench: &Bench<D>, service: Service) -> Arc<Self> {
        let consumer = Arc::new(self);
        let receiver = Arc::clone(&consumer);
        tokio::spawn(outbox::relay(bench.db.clone(), service, move |events| {
            std::future::ready(receiver.receive(events))
        }));
        consumer
    }

    fn receive(&self, events: Vec<Event>) -> domain::Result<()> {
        if self.down.load(Ordering::SeqCst) {
            return Err(Error::unavailable("down"));
        }
        if events.iter().map(prost::Message::encoded_len).sum::<usize>() > 4 << 20 {
            return Err(Error::unavailable("gRPC refuses a message of this size"));
        }
        self.inbox.lock().extend(events);
        Ok(())
    }

    async fn gets(&self, count: usize) -> Vec<Event> {
        let arrived = || async { Some(self.inbox.lock().clone()).filter(|all| all.len() >= count) };
        eventually("the events arrive", arrived).await
    }
}

async fn events_keep_their_order_across_replicas<D: Store>() {
    let bench = Bench::<D>::new().await;
    let replicas = [bench.clone(), bench.replica().await];
    let ids = ["a", "b", "c", "d"];
    let change = async |id| {
        bench.insert(Job::new(id)).await;
        for n in 1..40 {
            replicas[n % 2].note(id, &n.to_string()).await;
        }
    };
    join_all(ids.map(change)).await;

    // More than one batch.
    let events = Consumer::default().relayed(&bench, Service::AlertRelay).gets(160).await;
    for id in ids {
        let own = events.iter().filter(|event| event.resource_id == id);
        let versions: Vec<_> = own.map(|event| event.resource_version).collect();
        assert_eq!(versions, Vec::from_iter(1..=40));
    }
}

async fn a_consumer_that_is_down_delays_no_other<D: Store>() {
    let bench = Bench::<D>::new().await;
    let down = Consumer { down: true.into(), ..Consumer::default() };
    let down = down.relayed(&bench, Service::AlertRelay);
    let up = Consumer::default().relayed(&bench, Service::OrbiterMetering);
    bench.insert(Job::new("a")).await;
    bench.note("a", "changed").await;

    let events = up.gets(2).await;
    assert_eq!(bench.pending(Service::AlertRelay).await, events);
    down.down.store(false, Ordering::SeqCst);
    assert_eq!(down.gets(2).await, events);
    let emptied = || async { bench.pending(Service::AlertRelay).await.is_empty().then_some(()) };
    eventually("the outbox empties", emptied).await;
}

async fn a_late_commit_is_not_skipped<D: Store>() {
    let bench = Bench::<D>::new().await;
    let consumer = Consumer::default().relayed(&bench, Service::AlertRelay);
    let mut late = bench.db.begin().await.unwrap();
    bench.jobs.insert(&mut late, Job::new("late")).await.unwrap();
    bench.insert(Job::new("prompt")).await;
    assert_eq!(consumer.gets(1).await[0].resource_id, "prompt");
    late.commit().await.unwrap();
    assert_eq!(consumer.gets(2).await[1].resource_id, "late");
}

/// Equal positions would come back in the order of insertion only by luck.
#[tokio::test]
async fn mongodb_gives_each_entry_a_growing_position_inside_a_transaction() {
    let bench = Bench::<Mongo>::new().await;
    for round in [0, 3] {
        let mut tx = bench.db.begin().await.unwrap();
        let events = [vec![round], vec![round + 1], vec![round + 2]];
        bench.db.append_events(&mut tx, Service::AlertRelay, &events).await.unwrap();
        tx.commit().await.unwrap();
    }
    let outbox = bench.db.collection::<Document>("outbox");
    let entries = outbox.find(doc! {}).sort(doc! { "event": 1 }).await.unwrap();
    let positions = entries.map_ok(|entry| entry.get_timestamp("position").unwrap());
    let positions: Vec<_> = positions.try_collect().await.unwrap();
    assert_eq!(positions.len(), 6);
    assert!(positions[0].time > 0 && positions.is_sorted_by(|a, b| a < b), "{positions:?}");
}

async fn a_backlog_of_large_events_arrives_in_messages_that_fit<D: Store>() {
    let bench = Bench::<D>::new().await;
    let event = |n| Event { resource_version: n, source: "x".repeat(100_000), ..Event::default() };
    let events: Vec<_> = (0..50).map(event).collect();
    let mut tx = bench.db.begin().await.unwrap();
    outbox::append(&bench.db, &mut tx, &[Service::AlertRelay], &events).await.unwrap();
    tx.commit().await.unwrap();
    assert!(Consumer::default().relayed(&bench, Service::AlertRelay).gets(50).await == events);
}
