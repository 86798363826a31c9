//! What each outcome of a step leads to.

use std::time::{Duration, Instant};

use devstack::testing::eventually;
use domain::{Error, time};
use reconcile::{Outcome, Record};
use store::{Transaction, hold::Gap};

use crate::bench::{Bench, Job, Phase, Store};

on_both_stores!(
    phases_advance_with_history_and_events,
    a_wait_shows_its_reason_and_ends_by_itself,
    a_missed_deadline_fails_the_phase,
    work_that_was_restored_gets_its_time_anew,
    a_refusal_fails_and_teardown_never_gives_up,
    a_transient_error_discards_the_step_and_backs_off,
    an_error_that_names_its_pause_sets_it,
    effects_and_events_commit_with_the_step_or_not_at_all,
    a_waiter_gets_the_record_settled_or_as_it_stands,
);

async fn phases_advance_with_history_and_events<D: Store>() {
    let bench = Bench::<D>::new().await;
    let mut running = bench.start();
    bench.insert(Job::new("a")).await;
    running.turn().await.enter(Phase::Working, Outcome::Advance);
    running.turn().await.enter(Phase::Ready, Outcome::Done);

    let job = bench.reaches("a", Phase::Ready).await;
    let history: Vec<_> = job.progress.history.iter().map(|(phase, _)| phase).collect();
    assert_eq!(history, ["new", "working", "ready"]);
    assert_eq!((job.version, job.progress.since), (3, job.progress.history[2].1));
    assert_eq!(bench.events("a").await, ["job.new", "job.working", "job.ready"]);

    // At rest, it is not due, so the next step is another job's.
    bench.insert(Job::new("b")).await;
    assert_eq!(running.turn().await.job.id, "b");
    assert_eq!(bench.next_due().await, None);
}

async fn a_wait_shows_its_reason_and_ends_by_itself<D: Store>() {
    let bench = Bench::<D>::new().await;
    let mut running = bench.start();
    bench.insert(Job::new("a")).await;
    let (turn, began) = (running.turn().await, Instant::now());
    turn.end(Ok(Outcome::wait("the device", Duration::from_millis(200))));

    let turn = running.turn().await;
    assert!(began.elapsed() >= Duration::from_millis(195));
    assert_eq!(bench.get("a").await.unwrap().progress.waiting_for.unwrap(), "the device");
    turn.enter(Phase::Ready, Outcome::Done);
    assert_eq!(bench.reaches("a", Phase::Ready).await.progress.waiting_for, None);
}

async fn a_missed_deadline_fails_the_phase<D: Store>() {
    let bench = Bench::<D>::new().await;
    let mut running = bench.start();
    let limit = Duration::from_millis(300);
    bench.insert(Job { limit: Some(limit), ..Job::new("a") }).await;

    let mut turn = running.turn().await;
    while turn.job.phase == Phase::New {
        turn.end(Ok(Outcome::wait("the device", Duration::from_secs(3600))));
        turn = running.turn().await;
    }
    assert_eq!(turn.job.note, "timed out after 300ms: the device");
    let progress = bench.reaches("a", Phase::Undoing).await.progress;
    assert!(progress.since >= progress.created_at + limit);
    assert_eq!(progress.deadline, Some(progress.since + limit));
}

async fn work_that_was_restored_gets_its_time_anew<D: Store>() {
    let bench = Bench::<D>::new().await;
    let limit = Duration::from_mins(10);
    let gap = Gap { since: time::now() - Duration::from_hours(6), until: time::now() };
    let mut old = Record::new(Job { limit: Some(limit), ..Job::new("a") });
    (old.progress.since, old.progress.deadline) = (gap.since, Some(gap.since + limit));
    let mut tx = bench.db.begin().await.unwrap();
    bench.jobs.insert_all(&mut tx, &[old]).await.unwrap();
    tx.commit().await.unwrap();

    D::resume(&bench.jobs, gap).await.unwrap();
    let mut running = bench.start();
    running.turn().await.end(Ok(Outcome::wait("the device", Duration::ZERO)));
    assert_eq!(running.turn().await.job.phase, Phase::New);
    let job = bench.get("a").await.unwrap();
    assert!(job.progress.deadline >= Some(gap.until + limit));
    assert!(job.version > gap.leap());
}

async fn a_refusal_fails_and_teardown_never_gives_up<D: Store>() {
    let bench = Bench::<D>::new().await;
    let mut running = bench.start();
    bench.insert(Job::new("a")).await;
    running.turn().await.end(Err(Error::conflict("no")));

    let turn = running.turn().await;
    assert_eq!((turn.job.phase, &*turn.job.note), (Phase::Undoing, "no"));
    turn.end(Ok(Outcome::Fail("still no".into())));
    assert_eq!(running.turn().await.job.phase, Phase::Undoing);
    assert_eq!(bench.get("a").await.unwrap().progress.waiting_for.unwrap(), "still no");
}

async fn a_transient_error_discards_the_step_and_backs_off<D: Store>() {
    let bench = Bench::<D>::new().await;
    let mut running = bench.start();
    bench.insert(Job::new("a")).await;
    for least in [790, 1590].map(Duration::from_millis) {
        let (mut turn, began) = (running.turn().await, Instant::now());
        turn.job.phase = Phase::Ready;
        turn.effects.push(Job::new("effect"));
        turn.end(Err(Error::unavailable("away")));

        let due = || bench.next_due();
        let pause = eventually("the job is put back", due).await - time::now();
        assert!(began.elapsed() + pause.to_std().unwrap_or_default() >= least);
    }
    let job = bench.get("a").await.unwrap();
    assert_eq!((job.resource, job.progress.waiting_for.unwrap()), (Job::new("a"), "away".into()));
    assert_eq!(bench.get("effect").await, None);
}

async fn an_error_that_names_its_pause_sets_it<D: Store>() {
    let bench = Bench::<D>::new().await;
    let mut running = bench.start();
    bench.insert(Job::new("a")).await;
    running.turn().await.end(Err(Error::unavailable("busy").retry_after(Duration::from_mins(30))));
    let due = || bench.next_due();
    let pause = eventually("the job is put back", due).await - time::now();
    assert!((25..=30).contains(&pause.num_minutes()), "{pause}");
}

async fn effects_and_events_commit_with_the_step_or_not_at_all<D: Store>() {
    let bench = Bench::<D>::new().await;
    let mut running = bench.start();
    bench.insert(Job::new("a")).await;

    let mut turn = running.turn().await;
    turn.effects = vec![Job::new("effect"), Job::new("effect")];
    turn.enter(Phase::Ready, Outcome::Done);
    let mut turn = running.turn().await;
    assert_eq!(turn.job, Job::new("a"));
    assert_eq!(bench.get("effect").await, None);
    assert_eq!(bench.events("a").await, ["job.new"]);
    assert!(bench.events("effect").await.is_empty());

    turn.effects = vec![Job::new("effect")];
    turn.enter(Phase::Ready, Outcome::Done);
    assert_eq!(running.turn().await.job.id, "effect");
    assert_eq!(bench.events("a").await, ["job.new", "job.ready"]);
    assert_eq!(bench.events("effect").await, ["job.new"]);
}

async fn a_waiter_gets_the_record_settled_or_as_it_stands<D: Store>() {
    let bench = Bench::<D>::new().await;
    let mut running = bench.start();
    let wait = || bench.jobs.wait_for("a", |job| job.phase == Phase::Ready);
    assert_eq!(wait().await.unwrap(), None);

    bench.insert(Job::new("a")).await;
    let turn = running.turn().await;
    assert_eq!(wait().await.unwrap().unwrap().resource.phase, Phase::New);
    let (waited, ()) = tokio::join!(wait(), async { turn.enter(Phase::Ready, Outcome::Done) });
    assert_eq!(waited.unwrap().unwrap().resource.phase, Phase::Ready);
}
