//! What the platform's operator does by hand.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::Workload;
use crate::{
    api::Page,
    audit::{ids::NodeId, views::Machine},
};

impl Workload {
    /// Replays the dead letters and restores the quarantined machines.
    pub(crate) async fn mend(&self) -> Result<()> {
        let replay = self.operator.post("/api/alerts/dead-letters/replay", &json!({}));
        self.portal.insist(&replay).await.answer.json::<Value>()?;

        let list = self.operator.get("/api/baremetal-manager/machines?state=QUARANTINED");
        let quarantined: Page<Machine> = self.portal.insist(&list).await.answer.json()?;
        for Machine { machine_id, .. } in &quarantined.items {
            let path = format!("/api/baremetal-manager/machines/{machine_id}/restore");
            let answer = self.portal.insist(&self.operator.post(path, &json!({}))).await.answer;
            // Its cleaning may still be going on, or an earlier attempt went through.
            ensure!(answer.is_success() || answer.status == 409, "cannot restore: {}", answer.text);
        }
        Ok(())
    }

    pub(crate) async fn release_all(&self, nodes: impl Iterator<Item = &NodeId>) -> Result<()> {
        let release = |(nth, id)| self.release(&self.operator, id, nth % 3 == 0);
        try_join_all(nodes.enumerate().map(release)).await.map(drop)
    }
}
