//! What the guarantees mean for clusters. Their nodes are checked like any others.

use rust_decimal::Decimal;

use super::{Findings, group};
use crate::audit::{
    Evidence, Guarantee,
    clusters::{Cluster, ClusterState, Wish},
};

pub fn check(guarantee: Guarantee, evidence: &Evidence, found: &mut Findings) {
    match guarantee {
        Guarantee::Bounded => bounded(evidence, found),
        Guarantee::Idempotent => idempotent(evidence, found),
        Guarantee::Durable => durable(evidence, found),
        Guarantee::Exact => exact(evidence, found),
        Guarantee::Delivered => delivered(evidence, found),
        Guarantee::Exclusive | Guarantee::Clean | Guarantee::Walled | Guarantee::Secret => {}
    }
}

fn live(evidence: &Evidence) -> impl Iterator<Item = &Cluster> {
    evidence.views.clusters.iter().filter(|cluster| !cluster.has_ended())
}

fn bounded(evidence: &Evidence, found: &mut Findings) {
    let held = evidence.records.cluster_shares.iter().filter(|share| share.project_id.is_some());
    found.compare(
        "the clusters' quota",
        live(evidence).map(|it| &it.cluster_id),
        held.map(|it| &it.cluster_id),
    );
}

/// Clients use no name twice.
fn idempotent(Evidence { views, .. }: &Evidence, found: &mut Findings) {
    for ((tenant, name), made) in
        group(views.clusters.iter().map(|it| ((&it.tenant_id, &it.cluster_name), ())))
    {
        if made.len() > 1 {
            found.add(format!("{tenant}'s cluster {name} was made {} times", made.len()));
        }
    }
}

fn durable(evidence @ Evidence { journal, views, records, .. }: &Evidence, found: &mut Findings) {
    for (id, Wish { workers, is_in_doubt, is_deleted, .. }) in &journal.clusters {
        match views.clusters.iter().find(|cluster| cluster.cluster_id == *id) {
            None => found.add(format!("cluster {id} was accepted, and is gone")),
            Some(it) if it.has_ended() => {}
            Some(it) if *is_deleted => {
                found.add(format!("cluster {id} was deleted, and is {:?}", it.state))
            }
            Some(it)
                if it.worker_count == *workers
                    || *is_in_doubt
                    || !it.operation_error.is_empty() => {}
            Some(it) => found.add(format!(
                "cluster {id} was scaled to {workers}, and wants {}",
                it.worker_count
            )),
        }
    }
    let held =
        views.nodes.values().filter(|node| !node.has_ended() && !node.cluster_id.0.is_empty());
    let mut nodes = group(held.map(|node| (&node.cluster_id, &node.node_id)));
    for Cluster { cluster_id: id, state, reason, worker_count, control_plane_count, .. } in
        live(evidence).filter(|it| !it.adopted)
    {
        let (has, wants) = (
            nodes.remove(id).unwrap_or_default().len(),
            (worker_count + control_plane_count) as usize,
        );
        if !(*state == ClusterState::Active && has == wants
            || *state == ClusterState::Degraded && has <= wants)
        {
            found.add(format!("cluster {id} is {state:?} with {has} of {wants} nodes: {reason}"));
        }
    }
    for (id, nodes) in nodes {
        found.add(format!("{nodes:?} have outlived cluster {id}"));
    }
    let addresses = records.holdings.iter().filter(|it| it.space.starts_with("virtual/"));
    found.compare(
        "the virtual IPs set aside",
        live(evidence)
            .filter(|it| !it.adopted)
            .map(|it| (format!("virtual/{}", it.network_id), &it.cluster_id.0)),
        addresses.map(|holding| (holding.space.clone(), &holding.holder)),
    );
}

fn exact(Evidence { journal, views, .. }: &Evidence, found: &mut Findings) {
    for (tenant, account) in &views.accounts {
        let (own, billed) = (
            || views.clusters.iter().filter(|it| it.tenant_id == *tenant && !it.adopted),
            account.cluster_usage,
        );
        let span = |it: &Cluster| {
            Some(
                (it.billed_until.unwrap_or(views.at).min(views.at) - it.active_at?)
                    .num_milliseconds()
                    .max(0),
            )
        };
        let (held, millis) = (
            own().filter_map(span).sum::<i64>(),
            (billed.cluster_hours * Decimal::from(3_600_000)).round(),
        );
        if millis != held.into() {
            found.add(format!("{tenant} had clusters for {held} ms, and is billed {millis}"));
        }
        let wishes = || own().filter_map(|it| journal.clusters.get(&it.cluster_id));
        let least: u32 =
            wishes().filter(|it| it.was_deleted_in_calm).map(|it| it.gpu_seconds).sum();
        let most: u32 = wishes().map(|it| it.gpu_seconds).sum();
        let metered = (billed.slurm_gpu_hours * Decimal::from(3600)).round();
        if !(least.into()..=most.into()).contains(&metered) {
            found.add(format!(
                "{tenant}'s jobs took from {least} to {most} GPU-seconds, and {metered} are metered"
            ));
        }
    }
}

fn delivered(Evidence { views, devices, .. }: &Evidence, found: &mut Findings) {
    for Cluster { cluster_id: id, state, active_at, .. } in &views.clusters {
        let heard =
            devices.registrations.iter().rfind(|it| it.cluster_id == *id).map(|it| it.state);
        if heard != active_at.map(|_| *state)
            && views.dead_letters.iter().all(|it| it.resource_id != id.0)
        {
            found.add(format!("cluster {id} is {state:?}, but the portal last heard {heard:?}"));
        }
    }
}
