//! Alerts as a rule engine sends them, and events as subscribers get them.

use std::path::Path;

use chrono::Utc;
use loadtest::site::Intake;
use serde_json::{Value, json};

use super::{Api, BINARY, Site, eventually, text};

pub const SUBSCRIBE: &str = "/api/alerts/subscribe";

/// One that begins now, on a node's machine. Either part may be null.
pub fn alert(name: &str, node: &Value, more: Value) -> Value {
    let mut labels = json!({"alertname": name, "severity": "critical", "audience": "both"});
    let ids = ["machine_id", "node_id"].into_iter().filter(|id| node[id].is_string());
    let labels_of = labels.as_object_mut().unwrap();
    labels_of.extend(ids.map(|id| (id.to_owned(), node[id].clone())));
    labels_of.extend(more.as_object().cloned().unwrap_or_default());
    json!({"labels": labels, "startsAt": Utc::now()})
}

pub fn fatal(node: &Value) -> Value {
    alert("GpuFatalXid", node, json!({"fault": "fatal"}))
}

pub fn resolved(alert: &Value) -> Value {
    json!({"labels": alert["labels"], "startsAt": alert["startsAt"], "endsAt": Utc::now()})
}

impl Site {
    pub async fn intake(&self) -> Intake {
        Intake::open(&self.inner, Path::new(BINARY)).await.unwrap()
    }

    /// Subscribes a webhook at the simulator, with `fields` on top.
    pub async fn subscribe(
        &self,
        caller: &Api,
        (status, name): (u16, &str),
        fields: Value,
    ) -> Value {
        let mut body = self.inner.subscriber(status, name).unwrap();
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        caller.post(SUBSCRIBE, &body).await.expect(201)
    }

    /// Waits for an event that is as wanted at a path with this end, and gives all that came there.
    pub async fn await_events(
        &self,
        path_end: &str,
        wanted: impl Fn(&Value) -> bool,
    ) -> Vec<Value> {
        eventually(&format!("an event at {path_end}"), || async {
            let inbox = self.sim("/inbox").await;
            let calls = inbox["items"].as_array().unwrap().iter();
            let calls = calls.filter(|call| text(&call["path"]).ends_with(path_end));
            let events: Vec<Value> =
                calls.map(|call| text(&call["body"]).parse().unwrap()).collect();
            events.iter().any(&wanted).then_some(events)
        })
        .await
    }
}
