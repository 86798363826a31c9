//! The document that `gpuaas asyncapi` prints, against AsyncAPI's own schema and against real events.

use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    daemon::Scratch,
    harness::{BINARY, Site, alerts::alert},
    tools::{self, Outcome},
};

async fn check(document: &Value, events: &[Value]) -> Outcome {
    let (scratch, mut python) = (Scratch::new(), tools::python("check_asyncapi.py"));
    python.arg(tools::in_repository(
        ".ci/tools/npm/node_modules/@asyncapi/specs/schemas/3.0.0-without-$id.json",
    ));
    python.arg(scratch.write("document.json", &document.to_string()));
    tools::run(python.arg(scratch.write("events.json", &json!(events).to_string()))).await
}

#[tokio::test]
async fn the_document_is_valid_and_describes_what_a_subscriber_gets() {
    let site = Site::shared().await;
    let tenant = site.onboard("described", json!({})).await;
    site.subscribe(&tenant.admin, (200, "described"), json!({"event_types": ["*"]})).await;
    let node = tenant.active_node(json!({})).await;
    site.intake().await.send(&[alert("Described", &node, Value::Null)]).await.unwrap();
    site.await_events("/described", |event| event["data"]["name"] == "Described").await;
    tenant.release(&node).await;
    let mut events =
        site.await_events("/described", |event| event["data"]["state"] == "RELEASED").await;

    let mut document: Value =
        tools::run(Command::new(BINARY).arg("asyncapi")).await.succeeded().parse().unwrap();
    check(&document, &events).await.succeeded();
    events[0]["data"]["tenant_id"] = 7.into();
    check(&document, &events).await.failed("7 is not of type");
    document["operations"]["sendFeed"]["action"] = "shout".into();
    check(&document, &[]).await.failed("shout");
}
