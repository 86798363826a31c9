//! What the platform's operator does by hand.

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA256, digest};
use chrono::{TimeDelta, Utc};
use fastrand::Rng;
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::Workload;
use crate::{
    api::Page,
    audit::{
        ids::NodeId,
        views::{Machine, MachineState, NodeState},
    },
};

const FLEET: &str = "/api/baremetal-manager";

impl Workload {
    /// Replays the dead letters, restores the faulty machines, and lifts the cordons.
    pub(crate) async fn mend(&self) -> Result<()> {
        let replay = self.operator.post("/api/alerts/dead-letters/replay", &json!({}));
        self.portal.insist(&replay).await.answer.json::<Value>()?;

        for Machine { machine_id, state, reason, cordon } in self.machines().await? {
            // A leased machine's only reason is a fault.
            let is_faulty = state == MachineState::Quarantined
                || state == MachineState::Leased && !reason.is_empty();
            for (is_due, action) in [(is_faulty, "restore"), (!cordon.is_empty(), "uncordon")] {
                if is_due {
                    let path = format!("{FLEET}/machines/{machine_id}/{action}");
                    self.try_to(&self.operator.post(path, &json!({}))).await?;
                }
            }
        }
        Ok(())
    }

    /// One act of a fleet's ordinary week, on whatever it happens to hit.
    pub(super) async fn meddle(&self, rng: &mut Rng) -> Result<()> {
        let (operator, tenant, reason) =
            (&self.operator, self.any_tenant(rng)?, json!({"reason": "torture"}));
        let id = rng.choice(self.machines().await?).context("there is no machine")?.machine_id;
        let machine = format!("{FLEET}/machines/{id}");
        let soon = Utc::now() + TimeDelta::seconds(10);
        let request = match rng.u8(..7) {
            0 => operator.post(format!("{machine}/cordon"), &reason),
            1 => operator.post(format!("{machine}/quarantine"), &reason),
            2 => {
                let window = json!({"ends_at": soon, "reason": "torture"});
                // Once, since a repeat may come after the window.
                self.portal.attempt(&operator.put(format!("{machine}/maintenance"), &window)).await;
                return Ok(());
            }
            3 => operator.post(format!("{FLEET}/survey"), &json!({})),
            4 => operator.put(
                format!("{FLEET}/reservations/{}/h100-8", tenant.id),
                &json!({"count": rng.u8(1..4)}),
            ),
            5 => operator.post(format!("{FLEET}/rollouts"), &self.publish(rng)?),
            _ => {
                let nodes = self.list(&tenant.admin, NodeState::Active).await?;
                let Some(node) = rng.choice(&nodes) else { return Ok(()) };
                return self.end_at_once(operator, &node.node_id, "force-end").await;
            }
        };
        self.try_to(&request).await.map(drop)
    }

    /// Simulated machines cannot start a release that says it is broken.
    fn publish(&self, rng: &mut Rng) -> Result<Value> {
        let version = format!("{}-{}", if rng.bool() { "sound" } else { "broken" }, rng.u32(..));
        std::fs::write(self.site.dir.join(format!("releases/gpuaas-agent-{version}")), &version)?;
        Ok(json!({"sha256": hex::encode(digest(&SHA256, version.as_bytes())), "version": version}))
    }

    async fn machines(&self) -> Result<Vec<Machine>> {
        let list = self.operator.get(format!("{FLEET}/machines?page_size=1000"));
        Ok(self.portal.insist(&list).await.answer.json::<Page<Machine>>()?.items)
    }

    pub(crate) async fn release_all(&self, nodes: impl Iterator<Item = &NodeId>) -> Result<()> {
        let release = |(nth, id)| self.release(&self.operator, id, nth % 3 == 0);
        try_join_all(nodes.enumerate().map(release)).await.map(drop)
    }
}
