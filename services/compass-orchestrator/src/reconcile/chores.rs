//! Snapshots of etcd, and the collection of Slurm's jobs.

use std::{sync::Arc, time::Duration};

use agent::cluster::ClusterTask;
use base64::{Engine, engine::general_purpose::STANDARD};
use domain::{
    Error, Result, SnapshotId,
    time::{self, Time},
};
use reconcile::{Outcome, Step, Workflow};
use store::{Database, Mongo};

use super::{Site, joining::slurm_fault};
use crate::{
    drivers::{Archive, Crew, Ran, Stall},
    model::{Chore, Cluster, Duty, Observation, Snapshot, Stage},
};

const RETRY: Duration = Duration::from_secs(30);
/// slurmdbd may refuse a wider span.
const WIDEST: Duration = Duration::from_hours(24);

pub struct ChoreFlow(pub Arc<Site>);

impl Workflow for ChoreFlow {
    type Resource = Chore;
    type Database = Mongo;
    type Effect = ();

    async fn step(&self, chore: &mut Chore, step: &mut Step<()>) -> Result<Outcome> {
        let (site, now) = (&*self.0, time::now());
        if now < chore.next_at {
            return Ok(Outcome::wait_until("its time", chore.next_at));
        }
        let cluster = site.store.clusters.get_unhurried(&chore.cluster_id).await?;
        // The cluster's teardown deletes the chore.
        let Some(cluster) = cluster.map(|it| it.resource).filter(|it| it.live) else {
            return Ok(Outcome::Done);
        };
        let seen = site.store.observation(&cluster.id).await?;
        let crew = Crew::new(&site.peers, &step.claim, &cluster, &seen);
        let (done, every) =
            match (&mut chore.duty, site.archive.as_ref().zip(site.config.snapshots.as_ref())) {
                (Duty::Collecting { collected_until }, _) => {
                    self.inspect(&crew, &cluster, &seen).await?;
                    (
                        self.collect(&crew, &cluster, collected_until).await,
                        site.config.slurm.collect_every,
                    )
                }
                (Duty::Snapshotting { next }, Some((archive, config))) => {
                    let taken = self.snapshot(&crew, archive, &cluster, next).await;
                    if !matches!(taken, Err(Stall::Running)) {
                        *next = SnapshotId::generate();
                    }
                    (taken, config.every)
                }
                (Duty::Snapshotting { .. }, None) => {
                    return Ok(Outcome::wait("a bucket in the settings", Duration::from_hours(1)));
                }
            };
        (chore.next_at, chore.problem) = match done {
            Ok(()) => (now + every, None),
            Err(Stall::Running) => return Ok(Outcome::ask_again("etcdctl")),
            Err(stall) => {
                let (kind, problem) = (<&str>::from(&chore.duty), stall.to_string());
                tracing::warn!(cluster_id = %cluster.id, kind, problem, "a chore failed");
                metrics::counter!("gpuaas_cluster_chores_failed_total", "kind" => kind)
                    .increment(1);
                (now + every.min(RETRY), Some(problem))
            }
        };
        Ok(Outcome::wait_until("its time", chore.next_at))
    }

    fn deadline(&self, _: &Chore) -> Option<Duration> {
        None
    }

    /// It comes round again.
    fn fail(&self, _: &mut Chore, _: String, _: &mut Step<()>) {}
}

impl ChoreFlow {
    async fn collect(
        &self,
        crew: &Crew<'_>,
        cluster: &Cluster,
        collected_until: &mut Time,
    ) -> Ran<()> {
        let to = time::now().min(*collected_until + WIDEST);
        self.0.collect_jobs(crew, cluster, *collected_until, to).await?;
        *collected_until = to;
        Ok(())
    }

    /// Notes what Slurm says of the workers. A controller that does not answer is a fault of each.
    async fn inspect(&self, crew: &Crew<'_>, cluster: &Cluster, seen: &Observation) -> Result<()> {
        let nodes = crew.slurm_nodes().await;
        if matches!(nodes, Err(Stall::Outage(_) | Stall::Running)) {
            return Ok(());
        }
        let (store, members) = (&self.0.store, || cluster.roster.members.iter());
        let used = members().filter_map(|it| {
            Some((it.name.clone(), nodes.as_ref().ok()?.get(&it.name)?.gpus_used))
        });
        let serving = members().filter(|member| member.stage == Stage::Serving);
        let faults = serving.filter_map(|it| Some((it.name.clone(), slurm_fault(&nodes, it)?)));
        let (used, faults) = (used.collect(), faults.collect());
        if (&used, &faults) != (&seen.slurm_gpus_used, &seen.slurm_faults) {
            store.note_slurm(&cluster.id, &used, &faults).await?;
        }
        // By the record, so that a wake-up which was lost is made up for.
        let seen = Observation { slurm_faults: faults, ..seen.clone() };
        if seen.census(cluster) != cluster.census {
            store.clusters.nudge(&cluster.id).await?;
        }
        Ok(())
    }

    async fn snapshot(
        &self,
        crew: &Crew<'_>,
        archive: &Archive,
        cluster: &Cluster,
        id: &SnapshotId,
    ) -> Ran<()> {
        let store = &self.0.store;
        if store.snapshot(cluster, id).await.map_err(Error::from)?.is_some() {
            return Ok(());
        }
        let (node_id, _) = crew.lead(id.as_str(), &ClusterTask::SaveSnapshot).await?;
        let chunk_at = async |offset| {
            let text = crew.run(node_id, "", &ClusterTask::ReadSnapshot { offset }).await?;
            STANDARD
                .decode(text)
                .map_err(|_| Error::conflict("the node's agent was not understood"))
        };
        let (id, cluster_id, tenant_id) =
            (id.clone(), cluster.id.clone(), cluster.owner.tenant_id.clone());
        let mut snapshot = Snapshot {
            id,
            cluster_id,
            tenant_id,
            taken_at: time::now(),
            bytes: 0,
            sha256: String::new(),
        };
        archive.write(store.db.sealer(), &mut snapshot, chunk_at).await?;
        Ok(store.add_snapshot(&snapshot).await.map_err(Error::from)?)
    }
}
