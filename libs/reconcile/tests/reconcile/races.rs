//! Handlers, workers and replicas that meet on one record.

use std::{collections::HashSet, time::Duration};

use devstack::testing::eventually;
use domain::time;
use reconcile::{
    Outcome,
    storage::{Held, Write, Writer},
};
use store::Database;
use tokio::time::timeout;

use crate::bench::{Bench, Job, PATIENCE, Phase, Store};

const SHORT_CLAIM: Duration = Duration::from_secs(2);
const QUICK_SWEEP: Duration = Duration::from_millis(20);

on_both_stores!(
    an_update_during_a_step_wins,
    an_update_during_an_idle_step_is_not_lost,
    a_nudge_during_a_step_is_not_lost,
    two_loops_never_share_a_record,
    a_live_worker_keeps_its_claim_and_a_dead_one_loses_it,
    a_zombie_cannot_commit,
    a_stopping_loop_hands_its_records_over,
    a_step_abandoned_at_shutdown_keeps_its_claim,
);

async fn an_update_during_a_step_wins<D: Store>() {
    let bench = Bench::<D>::new().await;
    let mut running = bench.start();
    bench.insert(Job::new("a")).await;
    let mut turn = running.turn().await;
    bench.note("a", "changed").await;
    turn.effects.push(Job::new("effect"));
    turn.enter(Phase::Ready, Outcome::Done);

    let turn = running.turn().await;
    assert_eq!(turn.job, Job { note: "changed".into(), ..Job::new("a") });
    assert_eq!(bench.get("effect").await, None);
    assert_eq!(bench.events("a").await, ["job.new", "job.new"]);
}

async fn an_update_during_an_idle_step_is_not_lost<D: Store>() {
    let bench = Bench::<D>::new().await;
    let mut running = bench.start();
    bench.insert(Job::new("a")).await;
    let turn = running.turn().await;
    bench.note("a", "changed").await;
    turn.end(Ok(Outcome::Done));
    assert_eq!(running.turn().await.job.note, "changed");
}

async fn a_nudge_during_a_step_is_not_lost<D: Store>() {
    let bench = Bench::<D>::new().await;
    let mut running = bench.start();
    bench.insert(Job::new("a")).await;
    let turn = running.turn().await;
    bench.jobs.nudge("a").await.unwrap();
    turn.enter(Phase::Ready, Outcome::Done);
    assert_eq!(running.turn().await.job.phase, Phase::Ready);
}

async fn two_loops_never_share_a_record<D: Store>() {
    let bench = Bench::<D>::new().await;
    let mut one = bench.start_with(PATIENCE, QUICK_SWEEP);
    let mut other = bench.replica().await.start_with(PATIENCE, QUICK_SWEEP);
    let ids: Vec<_> = (0..40).map(|n| n.to_string()).collect();
    for id in &ids {
        bench.insert(Job::new(id)).await;
        bench.jobs.nudge(id).await.unwrap();
    }

    // Every step is held open, so a record claimed twice would show twice.
    let mut turns = Vec::new();
    for _ in &ids {
        turns.push(tokio::select! { turn = one.turn() => turn, turn = other.turn() => turn });
    }
    assert_eq!(turns.iter().map(|turn| &turn.job.id).collect::<HashSet<_>>().len(), ids.len());
    assert!(bench.db.claim::<Job>(&ids, "third", time::now()).await.unwrap().is_empty());
    assert!(one.turns.is_empty() && other.turns.is_empty());
}

async fn a_live_worker_keeps_its_claim_and_a_dead_one_loses_it<D: Store>() {
    let bench = Bench::<D>::new().await;
    let replica = bench.replica().await;
    let mut first = bench.start_with(SHORT_CLAIM, QUICK_SWEEP);
    bench.insert(Job::new("a")).await;
    let held = first.turn().await;
    let mut second = replica.start_with(SHORT_CLAIM, QUICK_SWEEP);
    assert!(timeout(SHORT_CLAIM * 3 / 2, second.turn()).await.is_err());
    held.claim.fence(async { Ok(()) }).await.unwrap();

    first.task.abort();
    let taken = second.turn().await;
    assert!(held.claim.fence(async { Ok(()) }).await.unwrap_err().is_transient());
    taken.enter(Phase::Ready, Outcome::Done);
    assert_eq!(bench.reaches("a", Phase::Ready).await.version, 2);
}

async fn a_zombie_cannot_commit<D: Store>() {
    let bench = Bench::<D>::new().await;
    bench.insert(Job::new("a")).await;
    // The loop's own tokens are private, so the zombie is played through the storage.
    let lapsed = time::now() - Duration::from_secs(1);
    let claim =
        || async { bench.db.claim::<Job>(&["a".into()], "zombie", lapsed).await.unwrap().pop() };
    eventually("the zombie's claim", claim).await;
    let mut running = bench.start();
    let turn = running.turn().await;

    let mut record = bench.get("a").await.unwrap();
    record.resource.phase = Phase::Undoing;
    let mut tx = bench.db.begin().await.unwrap();
    let writer = Writer::Worker { token: "zombie".into(), rest: None };
    let write =
        Write { id: "a".into(), version: record.version, record: Some(record.into()), writer };
    assert_eq!(bench.db.write(&mut tx, &[&write]).await.unwrap(), [false]);
    drop(tx);
    let held = Held { id: "a".into(), claim: "zombie".into() };
    assert!(bench.db.renew::<Job>(&[held], time::now()).await.unwrap().is_empty());
    assert!(bench.db.reread::<Job>("a", "zombie").await.unwrap().is_none());

    turn.enter(Phase::Ready, Outcome::Done);
    assert_eq!(bench.reaches("a", Phase::Ready).await.version, 2);
}

async fn a_stopping_loop_hands_its_records_over<D: Store>() {
    let bench = Bench::<D>::new().await;
    let mut first = bench.start();
    bench.insert(Job::new("a")).await;
    let held = first.turn().await;
    first.shutdown.cancel();
    held.enter(Phase::Working, Outcome::Advance);
    first.task.await.unwrap().unwrap();
    assert!(bench.next_due().await.is_some(), "the claim was kept");
    assert_eq!(bench.get("a").await.unwrap().resource.phase, Phase::Working);
}

/// Its write may still be on the way to a device.
async fn a_step_abandoned_at_shutdown_keeps_its_claim<D: Store>() {
    let bench = Bench::<D>::new().await;
    let mut first = bench.start_with(SHORT_CLAIM * 4, QUICK_SWEEP);
    bench.insert(Job::new("a")).await;
    let _held = first.turn().await;
    first.shutdown.cancel();
    first.task.await.unwrap().unwrap();
    assert!(bench.db.claim::<Job>(&["a".into()], "next", time::now()).await.unwrap().is_empty());
    assert_eq!(bench.start_with(PATIENCE, QUICK_SWEEP).turn().await.job.id, "a");
}

#[tokio::test]
async fn a_transaction_that_a_killed_replica_left_open_does_not_lock_its_record_for_long() {
    let bench = Bench::<store::Mongo>::new().await;
    bench.insert(Job::new("a")).await;
    let mut tx = bench.db.begin().await.unwrap();
    let record = bench.jobs.get_in(&mut tx, "a").await.unwrap().unwrap();
    bench.jobs.update(&mut tx, &record, |job| job.note = "lost".into()).await.unwrap();
    // Dropping it would abort it, which a killed process cannot do.
    std::mem::forget(tx);
    assert_eq!(bench.start().turn().await.job, Job::new("a"));
}
