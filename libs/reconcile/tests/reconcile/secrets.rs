//! `secret`: what is sealed opens only in its place, and under its keys.

use futures::future::join_all;
use store::{Config, Sealer, signing_key};

use crate::bench::Store;

on_both_stores!(
    a_secret_opens_only_in_its_place,
    a_rotated_key_still_opens_what_it_sealed,
    racing_replicas_agree_on_a_signing_key,
    a_bad_setting_is_named_and_not_echoed,
);

async fn a_secret_opens_only_in_its_place<D: Store>() {
    let db = D::open(&D::new_config().await).await.unwrap();
    let sealed = db.sealer().seal("here", b"hunter2").unwrap();
    assert_eq!(db.sealer().open("here", &sealed).unwrap(), b"hunter2");
    assert!(db.sealer().open("there", &sealed).is_err());
    assert_ne!(db.sealer().seal("here", b"hunter2").unwrap(), sealed);
}

async fn a_rotated_key_still_opens_what_it_sealed<D: Store>() {
    let old = D::new_config().await;
    let new = Config { sealing_key: Sealer::generate_key().unwrap(), ..old.clone() };
    let both = Config { old_sealing_keys: vec![old.sealing_key.clone()], ..new.clone() };
    let key = async |config, name| signing_key(&D::open(config).await.unwrap(), name).await;

    let earlier = key(&old, "earlier").await.unwrap();
    assert_eq!(key(&both, "earlier").await.unwrap(), earlier);
    assert!(key(&new, "earlier").await.is_err());
    assert_eq!(key(&both, "later").await.unwrap(), key(&new, "later").await.unwrap());
}

async fn racing_replicas_agree_on_a_signing_key<D: Store>() {
    let db = D::open(&D::new_config().await).await.unwrap();
    let keys = join_all((0..12).map(|_| async { signing_key(&db, "tasks").await.unwrap() })).await;
    assert!(keys.iter().all(|key| *key == keys[0]));
    assert_ne!(signing_key(&db, "passports").await.unwrap(), keys[0]);
}

async fn a_bad_setting_is_named_and_not_echoed<D: Store>() {
    let good = D::new_config().await;
    for (key, config) in [
        ("sealing_key", Config { sealing_key: "hunter2".into(), ..good.clone() }),
        ("old_sealing_keys", Config { old_sealing_keys: vec!["hunter2".into()], ..good.clone() }),
        ("url", Config { url: "other://user:hunter2@127.0.0.1/db".into(), ..good.clone() }),
    ] {
        let message = format!("{:#}", D::open(&config).await.err().unwrap());
        assert!(message.starts_with(&format!("bad setting `database.{key}`: ")), "{message}");
        assert!(!message.contains("hunter2"), "{message}");
    }
}
