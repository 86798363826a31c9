//! The optional scene: a GPU fails under a cluster, and nobody has to do anything.

use anyhow::{Context, ensure};
use proto::{
    baremetal::v1::{GetMachineRequest, Machine, MachineState, NodeState},
    metering::v1::ExportCsvRequest,
    orchestrator::v1::{Cluster, ClusterState, CreateClusterRequest, GetClusterRequest},
};

use super::{Demo, PROJECT, TENANT, until};

/// "GPU has fallen off the bus."
pub(super) const XID: u32 = 79;

impl Demo<'_> {
    pub(super) async fn heal(&self) -> anyhow::Result<()> {
        self.show.step("Build a Kubernetes cluster with one GPU worker");
        let wish = CreateClusterRequest {
            cluster_name: "training".into(),
            tenant_id: TENANT.into(),
            project_id: PROJECT.into(),
            flavor: "h100-8".into(),
            worker_count: Some(1),
            control_plane_flavor: "cpu-32".into(),
            ..Default::default()
        };
        let Cluster { cluster_id, .. } = self.user.call(&wish).await?;
        let cluster = self.await_whole(&cluster_id, "").await?;
        let worker = cluster
            .nodes
            .iter()
            .find(|node| node.gpu_count > 0)
            .context("the cluster has no worker")?;

        self.show.step(format!("Raise XID {XID} on the worker's machine, {}", worker.machine_id));
        self.stack.sim.raise_xid(&worker.machine_id, XID).await?;
        let alert = self.await_event(&worker.node_id, |data| data["status"] == "FIRING").await?;
        self.show.note(format!("the portal received the alert {}", alert["data"]["summary"]));
        let shown = worker.progress.as_ref().map_or(0, |progress| progress.history.len());
        let ended = self.follow(&worker.node_id, NodeState::Released, shown).await?;
        ensure!(
            ended.billed_until.is_some() && !ended.replaced_by.is_empty(),
            "the node was not replaced"
        );
        self.show
            .note(format!("its bill has stopped, and node {} takes its place", ended.replaced_by));
        self.await_whole(&cluster_id, &worker.node_id).await?;

        let request = GetMachineRequest { machine_id: worker.machine_id.clone() };
        let machine = until("the machine's quarantine", async || {
            let machine: Machine = self.operator.call(&request).await?;
            Ok((machine.state() == MachineState::Quarantined).then_some(machine))
        })
        .await?;
        self.show.note(format!("the machine is quarantined: {}", machine.reason));

        self.show.step("Read the credit on the bill");
        let export = ExportCsvRequest { tenant_id: TENANT.into(), ..Default::default() };
        let credit = until("the credit", async || {
            let bill = String::from_utf8(self.user.request(&export).bytes().await?.body.into())?;
            let credits =
                Vec::from_iter(bill.lines().filter(|line| line.contains("OUTAGE_CREDIT")));
            Ok(bill
                .lines()
                .next()
                .filter(|_| !credits.is_empty())
                .map(|header| format!("{header}\n{}", credits.join("\n"))))
        })
        .await?;
        self.show.table(credit.as_bytes())
    }

    /// Until the cluster is ACTIVE, and no longer has the node `without`.
    async fn await_whole(&self, cluster_id: &str, without: &str) -> anyhow::Result<Cluster> {
        let request = GetClusterRequest { cluster_id: cluster_id.into() };
        let cluster = until("the cluster to be whole", async || {
            let cluster: Cluster = self.user.call(&request).await?;
            ensure!(
                cluster.state() != ClusterState::Failed,
                "the cluster failed: {}",
                cluster.reason
            );
            let is_rid = cluster.nodes.iter().all(|node| node.node_id != without);
            Ok((cluster.state() == ClusterState::Active && is_rid).then_some(cluster))
        })
        .await?;
        self.show.note(format!("the cluster is ACTIVE, with {} GPUs", cluster.gpus_total));
        Ok(cluster)
    }
}
