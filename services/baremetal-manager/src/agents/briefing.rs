//! Tells each connected agent what to mount: once its node is ACTIVE, and whenever that changes.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use agent::mounts::{Mount, Protocol};
use domain::{
    NodeId, Owner, Result, TenantId,
    time::{self, Time},
};
use proto::{common::v1::IsolationLayer, storage::v1 as storage};

use super::{Agents, SWEEP};
use crate::{drivers::Peers, model::Node, store::Store};

/// Covers the replicas' clocks, and a write that took long to commit.
const SLACK: Duration = Duration::from_mins(1);

pub struct Briefing {
    agents: Arc<Agents>,
    store: Store,
    peers: Peers,
    /// Of the tenants whose storage changed shortly before `looked_at`.
    revisions: HashMap<TenantId, i64>,
    looked_at: Time,
}

impl Briefing {
    pub async fn run(agents: Arc<Agents>, store: Store, peers: Peers) -> Infallible {
        let mut briefing =
            Self { agents, store, peers, revisions: HashMap::new(), looked_at: time::now() };
        loop {
            tokio::time::sleep(SWEEP).await;
            if let Err(error) = briefing.sweep().await {
                tracing::warn!(error = domain::chain(&error), "cannot tell agents what to mount");
            }
        }
    }

    async fn sweep(&mut self) -> Result<()> {
        let now = time::now();
        let revisions = self.store.storage_revisions(self.looked_at - SLACK).await?;
        let unbriefed = self.agents.unbriefed(|tenant_id| {
            revisions
                .get(tenant_id)
                .is_some_and(|revision| self.revisions.get(tenant_id) != Some(revision))
        });
        (self.revisions, self.looked_at) = (revisions, now);

        let mut by_owner = HashMap::<Owner, Vec<Node>>::new();
        for node in
            self.store.running_nodes(&Vec::from_iter(unbriefed.iter().map(NodeId::as_str))).await?
        {
            by_owner.entry(node.owner.clone()).or_default().push(node);
        }
        for (owner, nodes) in by_owner {
            let offered = self.peers.mounts(&owner).await?;
            for node in nodes {
                self.agents.brief(&node, usable_by(&node, &offered).map(for_agent).collect());
            }
        }
        Ok(())
    }
}

/// A node outside the nodemap has no use for Lustre, and takes NFS in its place if that is offered.
pub fn usable_by<'a>(
    node: &Node,
    offered: &'a [storage::Mount],
) -> impl Iterator<Item = &'a storage::Mount> {
    let has_lustre = node.isolation.contains(&IsolationLayer::Nodemap.into());
    let mut taken = std::collections::HashSet::new();
    offered.iter().filter(move |it| {
        (has_lustre || it.protocol() != storage::Protocol::Lustre) && taken.insert(&it.mount_point)
    })
}

pub fn for_agent(mount: &storage::Mount) -> Mount {
    Mount {
        target: mount.mount_point.clone(),
        protocol: if mount.protocol() == storage::Protocol::Lustre {
            Protocol::Lustre
        } else {
            Protocol::Nfs
        },
        source: mount.source.clone(),
        read_only: mount.access() != storage::Access::ReadWrite,
    }
}
