//! The results of finished tasks. They stay on the host's disk, and take no memory between tasks.

use std::collections::VecDeque;

use domain::NodeId;
use proto::agent::v1::TaskResult;
use serde::{Deserialize, Serialize};

use crate::{Host, Record};

const MOST_RESULTS: usize = 256;

#[derive(Deserialize, Serialize)]
struct Ledger {
    node_id: NodeId,
    /// Oldest first.
    results: VecDeque<Entry>,
}

#[derive(Deserialize, Serialize)]
struct Entry {
    task_id: String,
    error: String,
    output: String,
}

pub async fn find(node_id: &NodeId, host: &impl Host, task_id: &str) -> Option<TaskResult> {
    let mut results = load(node_id, host).await.results.into_iter();
    let Entry { task_id, error, output } = results.find(|entry| entry.task_id == task_id)?;
    Some(TaskResult { task_id, error, output })
}

pub async fn record(node_id: &NodeId, host: &impl Host, result: TaskResult) {
    let TaskResult { task_id, error, output } = result;
    let mut ledger = load(node_id, host).await;
    // Output is large, and a task that has any only reads. So only the latest such task is kept.
    ledger
        .results
        .retain(|entry| entry.task_id != task_id && (output.is_empty() || entry.output.is_empty()));
    if ledger.results.len() >= MOST_RESULTS {
        ledger.results.pop_front();
    }
    ledger.results.push_back(Entry { task_id, error, output });
    let saved = async { host.save(Record::Results, &serde_json::to_string(&ledger)?).await };
    // A full disk must not keep a result from the server.
    if let Err(error) = saved.await {
        tracing::warn!(%error, "cannot store a task's result");
    }
}

async fn load(node_id: &NodeId, host: &impl Host) -> Ledger {
    let saved = host
        .load(Record::Results)
        .await
        .and_then(|text| Ok(text.map(|text| serde_json::from_str::<Ledger>(&text)).transpose()?));
    saved
        .inspect_err(|error| tracing::warn!(%error, "cannot read the results of earlier tasks"))
        .unwrap_or_default()
        .filter(|ledger| ledger.node_id == *node_id)
        .unwrap_or_else(|| Ledger { node_id: node_id.clone(), results: VecDeque::new() })
}
