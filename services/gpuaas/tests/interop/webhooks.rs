//! The official `standardwebhooks` package, on a webhook that the portal received.

use serde_json::{Value, json};

use crate::{
    harness::{Site, text},
    tools,
};

#[tokio::test]
async fn it_verifies_our_webhook_and_rejects_a_tampered_one() {
    let site = Site::shared().await;
    let node = site.onboard("hooked", json!({})).await.active_node(json!({})).await;
    let call = site.await_webhooks(text(&node["node_id"]), 1).await.remove(0);
    let (headers, body) = (&call["headers"], text(&call["body"]));
    let verify = async |headers: &Value, body: &str| {
        let args = [text(&site.manifest["webhook_secret"]), &headers.to_string(), body];
        tools::run(tools::python("verify_webhook.py").args(args)).await
    };

    let event: Value = verify(headers, body).await.succeeded().parse().unwrap();
    assert_eq!(event, call["event"]);
    assert_eq!(event["data"]["state"], "ACTIVE");

    verify(headers, &body.replace("ACTIVE", "FAILED")).await.failed("No matching signature");
    let mut replayed = headers.clone();
    replayed["webhook-id"] = json!("another-delivery");
    verify(&replayed, body).await.failed("No matching signature");
}
