//! Data that a release stored opens, whole, in this one.
//!
//! Each folder of `tests/released` is a backup of a small site, with the answers that its release
//! gave about it. No folder is ever changed. `just record-release` adds one.

mod recording;

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::harness::{
    Site,
    command::{Running, gpuaas, success},
};

const FOLDERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released");
/// It guards nothing but simulated machines and a CA that production mode refuses.
const BACKUP_KEY: &str = "cmVsZWFzZWQgZGF0YSBpcyBmb3IgdGVzdHMgYWxvbmU=";

#[tokio::test]
async fn what_each_release_stored_opens_whole() {
    let folders = Vec::from_iter(fs::read_dir(FOLDERS).unwrap().map(|it| it.unwrap().path()));
    assert!(!folders.is_empty());
    for folder in folders {
        open(&folder).await;
    }
}

async fn open(folder: &Path) {
    let recorded: Value = fs::read_to_string(folder.join("site.json")).unwrap().parse().unwrap();
    let home = tempfile::tempdir().unwrap();
    let (home, dir) = (home.path(), home.path().join("site"));
    let settings = format!("key = '{BACKUP_KEY}'\ndir = '{}'", folder.display());
    fs::write(home.join("backup.toml"), &settings).unwrap();
    // The simulator's files come with the CA's, so the devices are as they were too.
    let extract = ["restore", "--config-dir", ".", "pki", "latest", "--to", "site"];
    success(&gpuaas(home, &extract, &[]).await);
    fs::write(dir.join("plan.json"), recorded["plan"].to_string()).unwrap();
    fs::write(dir.join("overrides.toml"), "prometheus = false").unwrap();

    let mut stack = Running::start(home, &["dev", "--dir", "site", "--port", "0"], &[]);
    let site = Site::await_ready(&dir).await;
    site.configure_backups(&settings);
    success(&site.restore(&["load", "latest", "--overwrite"]).await);
    let comparison = site.comparison().await;
    let differences = comparison["differences"].as_array().unwrap();
    let is_expected = |it: &Value| it["subject"].as_str().unwrap().starts_with("vacant machines");
    assert!(differences.iter().all(is_expected), "{comparison:#}");
    site.accept(&comparison).await;

    let operator = site.operator().await;
    for (path, then) in recorded["answers"].as_object().unwrap() {
        println!("{path} was {then}");
        operator.until(path, |now| holds(now, then)).await;
    }
    let verify = ["audit", "verify", "--config", "config/orbiter-auth.toml"];
    success(&gpuaas(&dir, &verify, &[]).await);
    stack.stop().await;
}

/// A later release may have added fields.
fn holds(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| holds(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| holds(now, then))
        }
        _ => now == then,
    }
}

#[test]
fn a_changed_or_missing_value_does_not_hold() {
    let then = json!({"items": [{"name": "a"}]});
    assert!(holds(&json!({"items": [{"name": "a", "new": 1}]}), &then));
    for now in [json!({"items": [{"name": "b"}]}), json!({"items": [{}]}), json!({"items": []})] {
        assert!(!holds(&now, &then), "{now}");
    }
}
