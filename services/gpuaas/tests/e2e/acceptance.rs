//! What the portal is promised, tried as the portal would. `docs/acceptance.md` has the map.

mod clusters;
mod errors;
mod federation;
mod metering;
mod monitoring;
mod nodes;
mod tenants;

use std::collections::HashMap;

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use crate::harness::{Shared, Site, Stack, Tenant, text};

/// A site whose nodes a real Prometheus scrapes.
async fn watched() -> Site {
    const QUICK: &str = "prometheus.interval = '1s'
        orbiter-metering.prometheus = { delay = '1s', roll_up_every = '1s', backfill = '0s' }";
    static SHARED: Shared = Shared::new();
    SHARED.site(Stack::start(4, QUICK)).await
}

/// `fields` are separated by spaces. A null counts as present.
#[track_caller]
fn assert_has(reply: &Value, fields: &str) {
    for field in fields.split(' ') {
        assert!(reply.get(field).is_some(), "{reply} has no {field}");
    }
}

/// Asserts that a call in the inbox is a CloudEvent, signed as Standard Webhooks.
#[track_caller]
fn assert_signed(call: &Value, secret: &Value) {
    let header = |name: &str| text(&call["headers"][name]);
    assert_eq!(header("content-type"), "application/cloudevents+json");
    let secret = text(secret).strip_prefix("whsec_").unwrap();
    let key = hmac::Key::new(hmac::HMAC_SHA256, &STANDARD.decode(secret).unwrap());
    let signed = [header("webhook-id"), header("webhook-timestamp"), text(&call["body"])].join(".");
    let signature = STANDARD.encode(hmac::sign(&key, signed.as_bytes()));
    assert_eq!(header("webhook-signature"), format!("v1,{signature}"));
}

/// The rows of a month's CSV, by the names in its header.
async fn export(tenant: &Tenant, period: &str) -> Vec<HashMap<String, String>> {
    let path = format!("/api/metering/export/csv?tenant_id={}&period={period}", tenant.id);
    let file = tenant.admin.get(&path).await;
    assert!(file.header("content-type").unwrap().starts_with("text/csv"), "{file:?}");
    csv::Reader::from_reader(file.text.as_bytes()).deserialize().map(Result::unwrap).collect()
}
