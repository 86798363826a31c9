//! `idempotent`: a repeated request creates nothing new.

use domain::{Code, Error, NodeId, Service};
use futures::future::join_all;
use mesh::{RepeatKey, headers::IDEMPOTENT_REPLAYED};
use store::idempotency::{Replay, once};

use crate::bench::{Bench, Job, Store};

on_both_stores!(
    concurrent_twins_create_one_resource,
    twins_that_collide_on_the_resource_get_the_first_answer,
    a_key_is_refused_for_a_different_request,
    a_refusal_is_forgotten,
    a_forgotten_answer_frees_its_key,
);

fn key(fingerprint: &str) -> RepeatKey {
    RepeatKey { id: "key".into(), fingerprint: fingerprint.into(), implied: false }
}

/// Gives the id in the reply, and whether that was a replay.
async fn create<D: Store>(
    bench: &Bench<D>,
    key: &RepeatKey,
    id: &str,
) -> domain::Result<(String, bool)> {
    let response = once(&bench.db, Some(key), |mut tx| async move {
        bench.jobs.insert(&mut tx, Job::new(id)).await?;
        if id == "refused" {
            return Err(Error::conflict("no").into());
        }
        Ok((tx, id.to_owned()))
    });
    let response = response.await?;
    let replayed = response.metadata().contains_key(IDEMPOTENT_REPLAYED);
    Ok((response.into_inner(), replayed))
}

async fn twins<D: Store>(ids: [String; 12]) {
    let (bench, key) = (Bench::<D>::new().await, key("body"));
    let answers = join_all(ids.iter().map(|id| create(&bench, &key, id))).await;
    let answers: Vec<_> = answers.into_iter().map(Result::unwrap).collect();

    let created = bench.pending(Service::AlertRelay).await;
    assert_eq!(created.len(), 1);
    assert!(answers.iter().all(|(id, _)| *id == created[0].resource_id));
    assert_eq!(answers.iter().filter(|(_, replayed)| !replayed).count(), 1);
}

async fn concurrent_twins_create_one_resource<D: Store>() {
    twins::<D>(std::array::from_fn(|_| NodeId::generate().into())).await;
}

async fn twins_that_collide_on_the_resource_get_the_first_answer<D: Store>() {
    twins::<D>(std::array::from_fn(|_| "same".into())).await;
}

async fn a_key_is_refused_for_a_different_request<D: Store>() {
    let bench = Bench::<D>::new().await;
    create(&bench, &key("one"), "a").await.unwrap();
    let refusal = create(&bench, &key("another"), "b").await.unwrap_err();
    assert_eq!(refusal.code, Code::IdempotencyKeyReused);
    assert_eq!(bench.get("b").await, None);
}

async fn a_refusal_is_forgotten<D: Store>() {
    let bench = Bench::<D>::new().await;
    assert_eq!(create(&bench, &key("one"), "refused").await.unwrap_err().code, Code::Conflict);
    assert_eq!(bench.get("refused").await, None);
    assert_eq!(create(&bench, &key("another"), "a").await.unwrap(), ("a".into(), false));
}

async fn a_forgotten_answer_frees_its_key<D: Store>() {
    let (bench, key) = (Bench::<D>::new().await, RepeatKey { implied: true, ..key("body") });
    create(&bench, &key, "a").await.unwrap();
    let find = async || Replay::<String>::find(&bench.db, &key).await.unwrap().unwrap();
    let (found, found_by_twin) = (find().await, find().await);
    found.forget(&bench.db).await.unwrap();
    assert_eq!(create(&bench, &key, "b").await.unwrap(), ("b".into(), false));

    found_by_twin.forget(&bench.db).await.unwrap();
    assert_eq!(create(&bench, &key, "c").await.unwrap(), ("b".into(), true));
}
