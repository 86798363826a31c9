//! Each running cluster, as series for the alert rules.

use domain::Scope;
use mesh::Gauge;

use crate::{
    model::{Cluster, Observation, Stage},
    store::Store,
};

pub async fn read(store: Store) -> domain::Result<Vec<Gauge>> {
    let mut clusters = store.unended_clusters(&Scope::Platform).await?;
    clusters.retain(|record| record.resource.live && record.resource.active_at.is_some());
    let mut observations =
        store.observations_of(&Vec::from_iter(clusters.iter().map(|it| it.id()))).await?;
    let mut gauges = Vec::new();
    for cluster in clusters.iter().map(|record| &record.resource) {
        let seen = observations.remove(&cluster.id).unwrap_or_default();
        let up = Gauge::new("gpuaas_cluster_agent_up", u8::from(seen.heard).into())
            .with("cluster_id", &cluster.id)
            .with("cluster_name", &cluster.name)
            .with("tenant_id", &cluster.owner.tenant_id)
            .with("project_id", &cluster.owner.project_id);
        // While the agent is silent, this is what it last said: silence must not resolve an alert.
        gauges.push(
            Gauge::new("gpuaas_cluster_nodes_not_ready", not_ready(cluster, &seen) as f64)
                .like(&up),
        );
        gauges.push(up);
    }
    Ok(gauges)
}

/// A member that is joining, leaving or being upgraded is not expected to be Ready.
fn not_ready(cluster: &Cluster, seen: &Observation) -> usize {
    if cluster.is_adopted() {
        return seen.nodes.values().filter(|node| !node.ready).count();
    }
    let is_ready = |name: &str| seen.nodes.get(name).is_some_and(|node| node.ready);
    let members = cluster.roster.members.iter();
    members
        .filter(|it| it.is_at_rest() && !(it.stage == Stage::Serving && is_ready(&it.name)))
        .count()
}
