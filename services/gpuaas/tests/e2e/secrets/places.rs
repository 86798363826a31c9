//! All that the site wrote, as text.

use std::fs;

use domain::Service;
use loadtest::audit::stores::{Stores, dump_redis};
use serde_json::{Value, json};

use crate::{collector::Collector, harness::Stack};

/// The tables that the flows put the marker in: one or more of each database that a request's text
/// can reach, and those of orbiter-auth's that row-level security could hide from a dump.
const MARKED_TABLES: [&str; 13] = [
    "alert-relay.events",
    "baremetal-manager.nodes",
    "compass-orchestrator.clusters",
    "network-manager.networks",
    "orbiter-auth.audit_records",
    "orbiter-auth.principals",
    "orbiter-auth.projects",
    "orbiter-auth.service_accounts",
    "orbiter-auth.tenants",
    "orbiter-metering.usage_records",
    "site-manager.certificates",
    "site-manager.sites",
    "storage-plugin.directories",
];

pub struct Place {
    pub name: String,
    pub text: String,
    /// Whether the marker must be in it.
    pub is_marked: bool,
}

pub async fn gather(stack: &Stack, collector: &Collector, errors: &[String]) -> Vec<Place> {
    let place = |name: &str, is_marked, text| Place { name: name.to_owned(), text, is_marked };
    let stores = Stores::locate(&stack.inner).await.unwrap();
    let audit = stack.inner.operator().await.unwrap().list::<Value>("/api/audit/records").await;
    let mut places = vec![
        place("the traces", true, collector.text()),
        place("the audit log", true, json!(audit.unwrap()).to_string()),
        place("the errors", true, errors.concat()),
        place("the webhooks", true, bodies(&stack.sim("/inbox").await)),
        place("Redis", true, json!(dump_redis(&stack.inner).await.unwrap()).to_string()),
        place("MongoDB's oplog", true, json!(stores.oplog().await.unwrap()).to_string()),
    ];
    // Like the oplog, it remembers rows that are gone. An existing server's is not ours to read.
    if stack.inner.manifest.pids.contains_key("postgres") {
        places.push(place("PostgreSQL's write-ahead log", true, write_ahead_log(stack)));
    }

    for child in stack.inner.manifest.pids.keys() {
        let is_marked = child.parse::<Service>().is_ok();
        places.push(place(&format!("{child}'s log"), is_marked, stack.log(child)));
    }
    for service in Service::ALL {
        assert!(stack.log(service.name()).contains(r#""DEBUG""#), "{service} logs too little");
        let metrics = stack.metrics(service.name()).await;
        places.push(place(&format!("{service}'s metrics"), false, metrics));
    }

    let dump = stores.dump().await.unwrap();
    let missing = MARKED_TABLES.iter().find(|table| !dump.contains_key(**table));
    assert_eq!(missing, None, "among {:?}", dump.keys());
    places.extend(dump.iter().map(|(table, rows)| {
        place(table, MARKED_TABLES.contains(&table.as_str()), json!(rows).to_string())
    }));
    places
}

/// Without the headers, where the portal's own token belongs.
fn bodies(inbox: &Value) -> String {
    inbox["items"].as_array().unwrap().iter().map(|call| call["body"].to_string()).collect()
}

fn write_ahead_log(stack: &Stack) -> String {
    let entries = fs::read_dir(stack.dir.join("postgres/pg_wal")).unwrap();
    let segments = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    let text = |path| String::from_utf8_lossy(&fs::read(path).unwrap()).replace('\0', "");
    segments.map(text).collect()
}
