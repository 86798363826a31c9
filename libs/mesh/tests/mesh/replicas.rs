mod fleet;

use std::{collections::BTreeSet, time::Duration};

use devstack::testing::eventually;
use futures::future::join_all;
use mesh::replicas::{Dns, Pace, Replicas};
use tonic::body::Body;
use tonic_health::ServingStatus;
use tower::ServiceExt;

use self::fleet::{Fleet, Names, Proxy};

const SOON: Duration = Duration::from_millis(200);
const NEVER: Duration = Duration::from_hours(24);
/// Each test speeds up only the mechanism that it is about.
const STILL: Pace = Pace { discovery: NEVER, reconnect: NEVER, ping: NEVER, connection_age: NEVER };

/// Who answered a few calls in a row. `None` stands for a call that failed.
async fn answers(replicas: &Replicas) -> BTreeSet<Option<String>> {
    let call = async |_| {
        let request = http::Request::post("/who").body(Body::empty()).unwrap();
        let reply = replicas.clone().oneshot(request).await.ok()?;
        Some(reply.headers()["replica"].to_str().unwrap().to_owned())
    };
    join_all((0..6).map(call)).await.into_iter().collect()
}

fn all_of(names: &[&str]) -> BTreeSet<Option<String>> {
    names.iter().map(|&name| Some(name.to_owned())).collect()
}

/// No call may fail on the way there.
async fn await_rotation(replicas: &Replicas, names: &[&str]) {
    eventually(&format!("calls to reach just {names:?}"), || async {
        let answers = answers(replicas).await;
        assert!(!answers.contains(&None));
        (answers == all_of(names)).then_some(())
    })
    .await;
}

#[tokio::test]
async fn the_rotation_follows_what_a_name_resolves_to_and_outlasts_the_name_server() {
    let (fleet, names) = (Fleet::new(), Names::default());
    let (a, b) = (fleet.replica("a").await, fleet.replica("b").await);
    let dialer = fleet.dialer(Pace { discovery: SOON, ..STILL });
    names.answer(Some(&[a.address]));
    let replicas = Replicas::discover(dialer, names.clone(), &a.address.to_string()).unwrap();
    await_rotation(&replicas, &["a"]).await;

    names.answer(Some(&[a.address, b.address]));
    await_rotation(&replicas, &["a", "b"]).await;
    names.answer(Some(&[b.address]));
    await_rotation(&replicas, &["b"]).await;

    names.answer(None);
    eventually("failed queries", || async { (names.queries() > 1).then_some(()) }).await;
    assert_eq!(answers(&replicas).await, all_of(&["b"]));
}

#[tokio::test]
async fn the_systems_resolver_finds_replicas_by_name() {
    let fleet = Fleet::new();
    let (a, b) = (fleet.replica("a").await, fleet.replica("b").await);
    let list = format!("localhost:{}, localhost:{}", a.address.port(), b.address.port());
    let replicas = Replicas::discover(fleet.dialer(STILL), Dns, &list).unwrap();
    await_rotation(&replicas, &["a", "b"]).await;
}

#[tokio::test]
async fn a_replica_that_leaves_is_replaced_at_once() {
    let (fleet, names) = (Fleet::new(), Names::default());
    let [old, other, restarted, new] =
        ["old", "other", "restarted", "new"].map(|name| fleet.replica(name));
    let (old, other, restarted, new) = tokio::join!(old, other, restarted, new);
    restarted.report(ServingStatus::NotServing).await;
    names.answer(Some(&[restarted.address, old.address, other.address]));
    let name = old.address.to_string();
    let replicas = Replicas::discover(fleet.dialer(STILL), names.clone(), &name).unwrap();
    await_rotation(&replicas, &["old", "other"]).await;

    restarted.report(ServingStatus::Serving).await;
    names.answer(Some(&[restarted.address, old.address, other.address, new.address]));
    old.report(ServingStatus::NotServing).await;
    await_rotation(&replicas, &["other", "restarted", "new"]).await;
}

#[tokio::test]
async fn a_connection_is_renewed_in_time_to_reach_a_new_replica_behind_one_address() {
    let fleet = Fleet::new();
    let (a, b) = (fleet.replica("a").await, fleet.replica("b").await);
    let (proxy, names) = (Proxy::to(a.address).await, Names::default());
    names.answer(Some(&[proxy.address]));
    let bystander = fleet.replica("bystander").await.address.to_string();
    let dialer = fleet.dialer(Pace { connection_age: SOON, ..STILL });
    let replicas = Replicas::discover(dialer, names, &bystander).unwrap();
    await_rotation(&replicas, &["a"]).await;

    proxy.target.send_replace(Some(b.address));
    await_rotation(&replicas, &["b"]).await;
}

#[tokio::test]
async fn a_silent_replica_leaves_the_rotation_and_returns_when_it_answers() {
    let fleet = Fleet::new();
    let (a, b) = (fleet.replica("a").await, fleet.replica("b").await);
    let proxy = Proxy::to(b.address).await;
    let dialer = fleet.dialer(Pace { ping: SOON, reconnect: SOON, ..STILL });
    let list = format!("{}, {}", a.address, proxy.address);
    let replicas = Replicas::discover(dialer, Dns, &list).unwrap();
    await_rotation(&replicas, &["a", "b"]).await;

    proxy.target.send_replace(None);
    let is_cut = || async { answers(&replicas).await.contains(&None).then_some(()) };
    eventually("the calls on the dead connection to fail", is_cut).await;
    let is_avoided = || async { (answers(&replicas).await == all_of(&["a"])).then_some(()) };
    eventually("calls to avoid it", is_avoided).await;

    proxy.target.send_replace(Some(b.address));
    await_rotation(&replicas, &["a", "b"]).await;
}
