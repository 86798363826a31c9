use domain::time;
use mesh::audit::ENDED;
use orbiter_auth::audit::{Damage, Evidence};
use serde_json::json;

use super::{Keeper, change, in_days};

#[tokio::test]
async fn expired_records_go_and_the_chain_goes_on() {
    let keeper = Keeper::start().await;
    keeper.fill(1).await;
    let early = Evidence { public_key: None, checkpoints: vec![keeper.summary().await.checkpoint] };
    keeper.fill(1099).await;
    keeper.log.checkpoint().await.unwrap();
    keeper.log.apply_retention(in_days(10_000)).await.unwrap();

    let keeper = keeper.with(json!({"retention": "30d"})).await;
    keeper.log.apply_retention(in_days(29)).await.unwrap();
    assert_eq!(keeper.records().await, 1..=1100);
    keeper.log.apply_retention(in_days(31)).await.unwrap();
    keeper.fill(2).await;
    assert_eq!(keeper.records().await, 1101..=1102);
    assert_eq!(keeper.entries().await.len(), 2);
    assert_eq!(keeper.verify(&early).await.unwrap().outdated, 1);

    keeper.tamper("DELETE FROM audit_records WHERE seq = 1101").await;
    assert_eq!(keeper.damage().await, Damage::Removed(1101..=1101));
}

#[tokio::test]
async fn pruning_stops_at_a_hold_and_at_what_is_not_exported() {
    let keeper = Keeper::start().await;
    keeper.deliver(ENDED, &["globex", "acme", "globex"].map(|it| change(it, "ada"))).await;
    // Pruning never calls the server.
    let export = json!({
        "url": "http://127.0.0.1:1", "bucket": "b", "access_key_id": "a", "secret_access_key": "s",
    });
    for (key, value, kept) in [
        ("export", export, 1..=3),
        ("legal_hold", json!({"all": true}), 1..=3),
        ("legal_hold", json!({"tenants": ["acme"]}), 2..=3),
    ] {
        let replica = keeper.with(json!({"retention": "1d", key: value})).await;
        replica.log.apply_retention(in_days(2)).await.unwrap();
        assert_eq!(keeper.records().await, kept, "{key} = {value}");
    }
}

#[tokio::test]
async fn a_backdated_record_is_not_pruned() {
    let keeper = Keeper::start().await.with(json!({"retention": "30d"})).await;
    keeper.fill(2).await;
    keeper.tamper("UPDATE audit_records SET recorded_at = '2001-01-01' WHERE seq = 1").await;
    keeper.log.apply_retention(time::now()).await.unwrap_err();
    assert_eq!(keeper.damage().await, Damage::Altered(1));
}

#[tokio::test]
async fn verifying_is_safe_while_the_log_grows_and_is_pruned() {
    let keeper = Keeper::start().await.with(json!({"retention": "1d"})).await;
    let working = keeper.clone();
    let work = tokio::spawn(async move {
        for _ in 0..25 {
            working.fill(40).await;
            working.log.checkpoint().await.unwrap();
            working.log.apply_retention(in_days(2)).await.unwrap();
        }
    });
    while !work.is_finished() {
        keeper.summary().await;
    }
    work.await.unwrap();
    assert_eq!(*keeper.records().await.start(), 1001);
}
