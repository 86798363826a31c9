//! What the portal, metering and the CA hear of a cluster.

use domain::{Owner, Service, time};
use proto::{
    events::v1::{Alert, AlertStatus, Audience, ClusterUsage, Severity},
    orchestrator::v1::{ClusterState, ClusterSummary},
};
use reconcile::Announcement;

use super::{Cluster, Ending, Kind};

pub(super) fn of_change(before: &Cluster, after: &Cluster) -> Vec<Announcement> {
    if after.hidden {
        return Vec::new();
    }
    let (summary, Owner { tenant_id, project_id }) = (after.summary(), &after.owner);
    let news = [
        state(before, &summary),
        registration(before, after, &summary),
        usage(before, after),
        failure(before, after),
    ];
    news.into_iter().flatten().map(|news| news.about(tenant_id, Some(project_id))).collect()
}

fn state(before: &Cluster, summary: &ClusterSummary) -> Option<Announcement> {
    let news = |kind| Announcement::new(kind, summary);
    let last = |kind| news(kind).to(&[Service::AlertRelay, Service::SiteManager]);
    Some(match summary.state() {
        same if same == before.state() => return None,
        ClusterState::Active => news("cluster.active"),
        ClusterState::Scaling => news("cluster.scaling"),
        ClusterState::Degraded => news("cluster.degraded"),
        ClusterState::Releasing => news("cluster.releasing"),
        ClusterState::Released => last("cluster.released"),
        ClusterState::Failed => last("cluster.failed"),
        ClusterState::Unspecified | ClusterState::Pending | ClusterState::Provisioning => {
            return None;
        }
    })
}

fn registration(
    before: &Cluster,
    after: &Cluster,
    summary: &ClusterSummary,
) -> Option<Announcement> {
    match (before.registered, after.registered) {
        (false, true) => Some(Announcement::new("cluster.registered", summary)),
        (true, true) if before.summary() != *summary => {
            Some(Announcement::new("cluster.updated", summary))
        }
        // The portal hears nothing more, so for it this is the end.
        (true, false) => Some(Announcement::new(
            "cluster.deregistered",
            &ClusterSummary { state: ClusterState::Released.into(), ..summary.clone() },
        )),
        _ => None,
    }
}

/// An adopted cluster runs on nothing of ours, and costs nothing.
fn usage(before: &Cluster, after: &Cluster) -> Option<Announcement> {
    let span = |cluster: &Cluster| (cluster.active_at, cluster.billed_until);
    if after.is_adopted() || span(before) == span(after) {
        return None;
    }
    let usage = ClusterUsage {
        cluster_id: after.id.to_string(),
        kind: if after.kind == Kind::Slurm { "slurm" } else { "kubernetes" }.into(),
        labels: after.labels.clone(),
        active_at: after.active_at.map(proto::time::encode),
        billed_until: after.billed_until.map(proto::time::encode),
    };
    Some(Announcement::new("usage.cluster", &usage).to(&[Service::OrbiterMetering]))
}

/// It was never registered, so the portal would otherwise not hear of it.
fn failure(before: &Cluster, after: &Cluster) -> Option<Announcement> {
    let has_just_failed =
        after.state() == ClusterState::Failed && before.state() != ClusterState::Failed;
    let Ending::Failed(reason) = after.ending.as_ref().filter(|_| has_just_failed)? else {
        return None;
    };
    let now = Some(proto::time::encode(time::now()));
    let alert = Alert {
        name: "ClusterFailed".into(),
        audience: Audience::Both.into(),
        severity: Severity::Critical.into(),
        status: AlertStatus::Firing.into(),
        tenant_id: after.owner.tenant_id.to_string(),
        project_id: after.owner.project_id.to_string(),
        summary: format!("cluster {} failed: {reason}", after.name),
        starts_at: now,
        ends_at: now,
        details: [("cluster_id".into(), after.id.to_string())].into(),
        ..Alert::default()
    };
    Some(Announcement::new("alert.firing", &alert))
}
