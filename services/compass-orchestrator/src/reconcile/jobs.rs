//! From `sacct` to metering.

use std::{collections::BTreeMap, time::Duration};

use agent::cluster::{ClusterTask, JOBS_PER_PAGE, SlurmTask};
use domain::{Error, time::Time};

use super::Site;
use crate::{
    drivers::{Crew, Ran, Stall},
    model::{
        Cluster,
        job::{self, Line},
    },
};

/// A record reaches slurmdbd after its job has ended, and much later if that was down.
const OVERLAP: Duration = Duration::from_hours(1);
const MOST_PAGES: usize = 100;

impl Site {
    /// Sends each job that is over and was not sent yet. Gives the number of those that still run.
    pub(super) async fn collect_jobs(
        &self,
        crew: &Crew<'_>,
        cluster: &Cluster,
        from: Time,
        to: Time,
    ) -> Ran<usize> {
        // The end too, since the cluster's clock is not ours.
        let (from, to, mut running) = (from - OVERLAP, to + OVERLAP, 0);
        for page in 0..MOST_PAGES {
            let text = crew
                .ask(&ClusterTask::Slurm { task: SlurmTask::ListJobs { from, to, page } })
                .await?;
            let mut closed = BTreeMap::new();
            for line in text.lines().take(JOBS_PER_PAGE) {
                match job::read(&cluster.id, line) {
                    Line::Closed(key, job) => drop(closed.insert(key, *job)),
                    Line::Running => running += 1,
                    Line::Idle => {}
                    Line::Unreadable => {
                        metrics::counter!("gpuaas_slurm_lines_unreadable_total").increment(1)
                    }
                }
            }
            if !closed.is_empty() {
                self.store.send_jobs(cluster, &closed).await.map_err(Error::from)?;
            }
            if text.lines().count() < JOBS_PER_PAGE {
                return Ok(running);
            }
        }
        Err(Stall::Failed(format!(
            "sacct lists over {} jobs for one span",
            MOST_PAGES * JOBS_PER_PAGE
        )))
    }
}
