//! `gpuaas trace`: the audit records, events and changes to machines that carry one correlation id.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use domain::{Code, CorrelationId};
use futures::{StreamExt, TryStreamExt, stream};
use proto::{
    auth::v1::ListAuditRecordsRequest, baremetal::v1::ListMachineHistoryRequest,
    relay::v1::ListEventsRequest,
};
use serde_json::{Value, json};

use super::event;
use crate::{
    failure::Exit,
    output::{self, Column},
    resource::AT_ONCE,
    session::Session,
};

const COLUMNS: &[Column] = &[
    Column::time("TIME", "time"),
    Column::text("SOURCE", "source"),
    Column::text("WHAT", "what"),
    Column::id("RESOURCE", "resource"),
    Column::text("DETAIL", "detail"),
];

#[derive(clap::Args)]
#[command(after_help = examples![
    "trace 0199c5a2-7d3e-7b41-9a55-2f6f1c0e8d17",
    "trace deploy-41 -o json",
])]
pub struct Trace {
    /// From an error, an event or the audit log, or as given to --correlation-id
    #[arg(value_name = "CORRELATION_ID")]
    id: CorrelationId,
}

impl Trace {
    pub async fn run(self, session: &Session) -> Result<()> {
        let mut steps = readable("the audit log", self.audit(session).await)?;
        steps.extend(readable("events", self.events(session).await)?);
        let machines = steps.iter().flat_map(|step| {
            let record = &step["record"];
            [&record["data"]["machine_id"], &record["entry"]["target"]["machine_id"]]
        });
        let machines = machines.filter_map(Value::as_str).filter(|id| !id.is_empty());
        let histories = self.histories(session, machines.map(str::to_owned).collect()).await;
        steps.extend(readable("the machines' histories", histories)?);

        if steps.is_empty() {
            let none =
                Exit::NotFound.because(format!("nothing that you may see carries {}", self.id));
            bail!(none.next("records take a moment to arrive, and a read leaves none"));
        }
        // The API's times have a fixed width, so they sort as text.
        steps.sort_by(|a, b| a["time"].as_str().cmp(&b["time"].as_str()));
        session.format.list(COLUMNS, &steps)
    }

    async fn audit(&self, session: &Session) -> Result<Vec<Value>> {
        let correlation_id = self.id.to_string();
        let request = ListAuditRecordsRequest { correlation_id, ..Default::default() };
        let records = output::rows(&session.api.all(request).await?)?;
        Ok(Vec::from_iter(records.into_iter().map(|record| {
            let entry = &record["entry"];
            let resource = ["node_id", "cluster_id", "volume_id", "machine_id", "tenant_id"];
            let resource = resource.iter().find_map(|key| entry["target"].get(key));
            let by = entry["actor_name"].as_str().filter(|it| !it.is_empty());
            let detail =
                json!([entry["result"], by.map(|name| format!("by {name}")), entry["reason"]]);
            step("audit", [&entry["time"], &entry["action"], &json!(resource), &detail], &record)
        })))
    }

    async fn events(&self, session: &Session) -> Result<Vec<Value>> {
        let request =
            ListEventsRequest { correlation_id: self.id.to_string(), ..Default::default() };
        let events = event::read(session, request, usize::MAX).await?;
        Ok(Vec::from_iter(events.iter().map(|event| {
            let what =
                event["type"].as_str().map(|it| it.trim_start_matches(proto::catalogue::PREFIX));
            let detail = json!([event["data"]["summary"], event["data"]["reason"]]);
            step("event", [&event["time"], &json!(what), &event["subject"], &detail], event)
        })))
    }

    async fn histories(&self, session: &Session, machines: BTreeSet<String>) -> Result<Vec<Value>> {
        let read = async |machine_id: String| {
            let machine = json!(machine_id);
            let request = ListMachineHistoryRequest { machine_id, ..Default::default() };
            let mut entries = match session.api.all(request).await {
                // A refused request can name a machine that never was.
                Err(error) if error.code() == Some(Code::NotFound) => Vec::new(),
                entries => entries?,
            };
            entries.retain(|entry| entry.correlation_id == self.id.as_str());
            let step = |it: &Value| {
                step("machine", [&it["at"], &it["event"], &machine, &it["detail"]], it)
            };
            anyhow::Ok(Vec::from_iter(output::rows(&entries)?.iter().map(step)))
        };
        stream::iter(machines).map(read).buffered(AT_ONCE).try_concat().await
    }
}

fn step(source: &str, [time, what, resource, detail]: [&Value; 4], record: &Value) -> Value {
    json!({
        "time": time, "source": source, "what": what, "resource": resource,
        "detail": output::flat(detail), "record": record,
    })
}

/// Few roles may read all three sources, and a part of the story is still worth telling.
fn readable(source: &str, steps: Result<Vec<Value>>) -> Result<Vec<Value>> {
    let code = steps.as_ref().err().and_then(|it| it.downcast_ref()).and_then(client::Error::code);
    if code == Some(Code::Forbidden) {
        output::note(format!("You may not read {source}, so that is left out."));
        return Ok(Vec::new());
    }
    steps
}
