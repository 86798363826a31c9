//! Many records at once: turns between tenants, and commits that share a transaction.

use std::time::{Duration, Instant};

use ::mongodb::bson::doc;
use futures::future::join_all;
use reconcile::{Outcome, Record, storage::Storage};
use store::{Database, Error, Transaction};

use crate::bench::{Bench, Job, Loop, Phase, Store};

on_both_stores!(
    a_large_order_holds_up_no_other_tenants_record,
    two_large_orders_take_turns,
    a_loop_that_gives_way_works_on_few_records_and_then_on_all,
    many_small_orders_starve_no_large_one,
    a_bad_effect_spoils_only_its_own_step,
    of_concurrent_changes_to_one_version_exactly_one_is_saved,
    concurrent_callers_each_get_their_own_answer,
);

async fn order<D: Store>(bench: &Bench<D>, tenant: &str, count: usize) {
    let job = |n| Job { tenant_id: tenant.parse().ok(), ..Job::new(format!("{tenant}-{n}")) };
    let records: Vec<_> = (0..count).map(job).map(Record::new).collect();
    let mut tx = bench.db.begin().await.unwrap();
    bench.jobs.insert_all(&mut tx, &records).await.unwrap();
    tx.commit().await.unwrap();
}

fn one_worker<D: Store>(bench: &Bench<D>) -> Loop {
    let hour = Duration::from_secs(3600);
    let mut config = reconcile::Config { claim: hour, sweep: hour, ..Default::default() };
    config.workers = 1.try_into().unwrap();
    bench.start_as(config)
}

/// Whose the next records are.
async fn served(running: &mut Loop, count: usize) -> Vec<String> {
    let mut tenants = Vec::new();
    for _ in 0..count {
        let turn = running.turn().await;
        tenants.push(turn.job.tenant_id.as_ref().unwrap().to_string());
        turn.enter(Phase::Ready, Outcome::Done);
    }
    tenants
}

async fn a_large_order_holds_up_no_other_tenants_record<D: Store>() {
    let bench = Bench::<D>::new().await;
    order(&bench, "large", 1024).await;
    let mut running = one_worker(&bench);
    served(&mut running, 10).await;
    let held = running.turn().await;
    order(&bench, "small", 1).await;
    held.enter(Phase::Ready, Outcome::Done);
    assert_eq!(served(&mut running, 2).await, ["small", "large"]);
}

async fn a_loop_that_gives_way_works_on_few_records_and_then_on_all<D: Store>() {
    let bench = Bench::<D>::new().await;
    order(&bench, "acme", 5).await;
    let began = Instant::now();
    bench.jobs.give_way();
    let mut config = reconcile::Config { sweep: Duration::from_hours(1), ..Default::default() };
    config.workers_in_a_rush = 2.try_into().unwrap();
    let mut running = bench.start_as(config);

    // No step ends, so only time can make room: for two more, and then for the last.
    let mut held = vec![running.turn().await, running.turn().await, running.turn().await];
    assert!(began.elapsed() >= Duration::from_secs(1));
    held.extend([running.turn().await, running.turn().await]);
    assert!(began.elapsed() >= Duration::from_secs(2));
}

async fn many_small_orders_starve_no_large_one<D: Store>() {
    let bench = Bench::<D>::new().await;
    order(&bench, "large", 100).await;
    let mut running = one_worker(&bench);
    served(&mut running, 10).await;
    let held = running.turn().await;
    for n in 0..4 {
        order(&bench, &format!("small{n}"), 8).await;
    }
    held.enter(Phase::Ready, Outcome::Done);
    assert!(served(&mut running, 20).await.contains(&"large".to_owned()));
}

/// Both are found by a sweep, as after a restart.
async fn two_large_orders_take_turns<D: Store>() {
    let bench = Bench::<D>::new().await;
    order(&bench, "first", 200).await;
    order(&bench, "second", 200).await;
    let tenants = served(&mut one_worker(&bench), 80).await;
    assert_eq!(tenants.iter().filter(|&tenant| tenant == "second").count(), 40);
}

async fn a_bad_effect_spoils_only_its_own_step<D: Store>() {
    let bench = Bench::<D>::new().await;
    order(&bench, "a", 20).await;
    let mut running = bench.start();
    let mut turns = Vec::new();
    for _ in 0..20 {
        turns.push(running.turn().await);
    }
    // This one's effect inserts a record that exists.
    let spoiled = turns[7].job.clone();
    turns[7].effects.push(spoiled.clone());
    let ids: Vec<_> = turns.iter().map(|turn| turn.job.id.clone()).collect();
    turns.into_iter().for_each(|turn| turn.enter(Phase::Ready, Outcome::Done));

    for id in ids.iter().filter(|&id| *id != spoiled.id) {
        bench.reaches(id, Phase::Ready).await;
        assert_eq!(bench.events(id).await, ["job.new", "job.ready"]);
    }
    assert_eq!(running.turn().await.job, spoiled);
    assert_eq!(bench.events(&spoiled.id).await, ["job.new"]);
}

async fn of_concurrent_changes_to_one_version_exactly_one_is_saved<D: Store>() {
    let bench = Bench::<D>::new().await;
    bench.insert(Job::new("a")).await;
    let before = bench.get("a").await.unwrap();
    let save = |n: usize| bench.jobs.save(before.change(|job| job.note = n.to_string()));
    let results = join_all((0..16).map(save)).await;

    let winner = results.iter().position(Result::is_ok).unwrap();
    assert_eq!(results.iter().filter(|it| matches!(it, Err(Error::Contended))).count(), 15);
    let after = bench.get("a").await.unwrap();
    assert_eq!((after.version, after.resource.note), (2, winner.to_string()));
    assert_eq!(bench.events("a").await.len(), 2);
}

async fn concurrent_callers_each_get_their_own_answer<D: Store>() {
    let bench = Bench::<D>::new().await;
    bench.insert(Job::new("5")).await;
    let created = join_all((0..10).map(|n| bench.jobs.create(Job::new(n.to_string())))).await;
    for (n, result) in created.iter().enumerate() {
        assert!(matches!((n == 5, result), (true, Err(Error::Duplicate)) | (false, Ok(()))));
    }

    let ids = ["9", "absent", "0", "9", "3"];
    let found = join_all(ids.map(|id| bench.get(id))).await;
    let found: Vec<_> = found.iter().map(|record| record.as_ref().map(Record::id)).collect();
    assert_eq!(found, [Some("9"), None, Some("0"), Some("9"), Some("3")]);
}

#[tokio::test]
async fn a_bulk_write_tells_a_locked_record_from_a_broken_unique_index() {
    let bench = Bench::<store::Mongo>::new().await;
    let notes = doc! { "resource.note": { "$gt": "" } };
    bench.db.unique("jobs", doc! { "resource.note": 1 }, notes).await.unwrap();
    order(&bench, "a", 2).await;
    let note =
        async |id, note: &str| bench.get(id).await.unwrap().change(|it| it.note = note.into());

    let mut locking = bench.db.begin().await.unwrap();
    bench.jobs.update_all(&mut locking, &[note("a-1", "taken").await]).await.unwrap();
    let both = [note("a-0", "x").await, note("a-1", "y").await];
    let locked = bench.jobs.update_all(&mut bench.db.begin().await.unwrap(), &both).await;
    assert!(matches!(locked, Err(Error::Contended)), "{locked:?}");

    locking.commit().await.unwrap();
    let twin = note("a-0", "taken").await;
    let refused = store::retry(|| bench.jobs.save(twin.clone())).await;
    assert!(matches!(refused, Err(Error::Duplicate)), "{refused:?}");
}

#[tokio::test]
async fn writes_that_wait_for_a_transaction_leave_it_a_connection_to_commit_on() {
    let bench = Bench::<store::Mongo>::new().await;
    order(&bench, "a", 1).await;
    let change = bench.get("a-0").await.unwrap().change(|job| job.note = "locked".into());
    let mut locking = bench.db.begin().await.unwrap();
    bench.jobs.update_all(&mut locking, &[change]).await.unwrap();

    let ids = ["a-0".to_owned()];
    // Each is polled, and so queues for a connection, before the commit does.
    let waiters = join_all((0..24).map(|_| bench.db.nudge::<Job>(&ids, domain::time::now())));
    let (nudged, committed) = futures::join!(waiters, locking.commit());
    committed.unwrap();
    assert!(nudged.iter().all(Result::is_ok));
}
