//! A cluster can be scaled and upgraded. The rest is fixed once it is built.

use anyhow::{Result, bail};
use proto::orchestrator::v1::*;

use super::{Action, Planner, SETTINGS, idempotency_key, text, texts};
use crate::{apply::file, output::counted, resource::Resource};

/// The pool that a cluster is built with. Others were added by someone else.
const POOL: &str = "workers";

impl Planner<'_> {
    pub(super) fn clusters(&mut self) -> Result<()> {
        let wanted = &self.file.wanted.clusters;
        wanted.iter().try_for_each(|wanted| self.cluster(wanted))?;

        for held in &self.held.clusters {
            if !self.owns(&held.labels) || held.has_ended() {
                continue;
            }
            if held.state() == ClusterState::Releasing {
                self.plan.underway.leaving_clusters.push(held.clone());
            } else if wanted.iter().all(|it| it.name.value.0 != held.cluster_name) {
                let delete = DeleteClusterRequest {
                    cluster_id: held.cluster_id.clone(),
                    drain_seconds: None,
                };
                let nodes =
                    counted((held.worker_count + held.control_plane_count) as usize, "node");
                self.leftover(
                    &held.cluster_name,
                    Action::DeleteCluster(delete),
                    format!("erases {nodes}"),
                );
            }
        }
        Ok(())
    }

    fn cluster(&mut self, wanted: &file::Cluster) -> Result<()> {
        let (at, name) = (&wanted.name, &wanted.name.value.0);
        let (request, place) = (self.request(wanted)?, self.place(wanted.network.as_ref())?);
        let namesakes =
            Vec::from_iter(self.held.clusters.iter().filter(|it| it.cluster_name == *name));
        let held = namesakes.iter().copied().find(|it| !it.has_ended());
        if held.is_some_and(|it| !self.owns(&it.labels)) {
            bail!(
                self.file
                    .mistake(at, "the project has a cluster of this name that is not this file's")
            );
        }
        let Some(held) = held.filter(|it| it.state() != ClusterState::Releasing) else {
            let key = idempotency_key(&request, &namesakes);
            let detail = format!("{} × {}", wanted.workers.value, request.flavor);
            self.plan.basket.cluster(&request);
            self.step(at, name, Action::CreateCluster { request, place, key }, detail);
            return Ok(());
        };

        let pool = held.pools.iter().find(|it| it.name == POOL);
        let Some(pool) = pool.filter(|it| it.flavor == request.flavor) else {
            bail!(self.unchangeable(&wanted.flavor, "flavor"));
        };
        let differences = [
            ("kind", held.kind != request.kind),
            ("control plane", Some(held.control_plane_count.into()) != request.control_plane_count),
            ("network", !self.is_in(&place, &held.network_id)),
        ];
        if let Some((what, _)) = differences.iter().find(|(_, differs)| *differs) {
            bail!(self.unchangeable(at, what));
        }
        if held.labels.get(SETTINGS) != request.labels.get(SETTINGS) {
            let fixed = "image, keys, add-ons, labels and control plane's flavor";
            self.plan.notes.push(format!("{name} keeps the {fixed} that it was built with"));
        }
        match held.state() {
            ClusterState::Active => {}
            ClusterState::Degraded => {
                self.plan.notes.push(format!("{name} is degraded: {}", held.reason))
            }
            _ => self.plan.underway.clusters.push(held.clone()),
        }
        self.change(wanted, held, pool);
        Ok(())
    }

    fn change(&mut self, wanted: &file::Cluster, held: &Cluster, pool: &Pool) {
        let (before, after) = (pool.worker_count, wanted.workers.value);
        if before != after {
            let request = ScaleClusterRequest {
                cluster_id: held.cluster_id.clone(),
                worker_count: Some(after.into()),
                pool: POOL.to_owned(),
                ..Default::default()
            };
            self.plan.basket.nodes(&pool.flavor, after.saturating_sub(before));
            let action = Action::ScaleCluster { request, is_down: after < before };
            self.step(
                &wanted.workers,
                held.name(),
                action,
                format!("from {before} to {after} workers"),
            );
        }
        let present = &held.kubernetes_version;
        if let Some(version) = &wanted.kubernetes_version
            && !format!("{present}.")
                .starts_with(&format!("{}.", version.value.trim_start_matches('v')))
        {
            let request = UpgradeClusterRequest {
                cluster_id: held.cluster_id.clone(),
                kubernetes_version: version.value.clone(),
                ..Default::default()
            };
            let detail = format!("from {present} to {}, draining each node", version.value);
            self.step(version, held.name(), Action::UpgradeCluster(request), detail);
        }
    }

    fn request(&self, wanted: &file::Cluster) -> Result<CreateClusterRequest> {
        let control_plane_flavor = wanted.control_plane_flavor.as_ref().map(|it| self.flavor(it));
        let control_plane_flavor = control_plane_flavor.transpose()?.unwrap_or_default();
        let image = wanted.image.as_ref().map(|it| self.image(it, Some(it)));
        let (os_image, ssh_keys) =
            (image.transpose()?.unwrap_or_default(), texts(&wanted.ssh_keys));
        let hidden =
            [&*os_image, &ssh_keys.join("\n"), &wanted.addons.join(","), &control_plane_flavor];
        Ok(CreateClusterRequest {
            cluster_name: wanted.name.value.0.clone(),
            tenant_id: self.held.tenant_id.clone(),
            project_id: self.held.project_id.clone(),
            kind: wanted.kind.into(),
            flavor: self.flavor(&wanted.flavor)?,
            worker_count: Some(wanted.workers.value.into()),
            control_plane_count: Some(
                wanted.control_planes.as_ref().map_or(1, |it| it.value.into()),
            ),
            kubernetes_version: text(wanted.kubernetes_version.as_ref()).to_owned(),
            addons: wanted.addons.clone(),
            labels: self.labels(&wanted.labels, &hidden),
            control_plane_flavor,
            os_image,
            ssh_keys,
            ..Default::default()
        })
    }
}
