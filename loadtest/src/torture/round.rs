//! One seed's run: a storm, an audit with nodes held, and an audit with none.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use chrono::Utc;
use fastrand::Rng;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    PATIENCE,
    report::{Report, Storm},
    rig::Rig,
    storm, watch,
    workload::Workload,
};
use crate::audit::{Evidence, Journal};

pub struct Round {
    gpuaas: PathBuf,
    rig: Rig,
    workload: Workload,
    rng: Rng,
}

impl Round {
    pub async fn start(gpuaas: &Path, seed: u32) -> Result<Self> {
        let (rig, mut rng) = (Rig::start(gpuaas).await?, Rng::with_seed(seed.into()));
        let workload =
            patiently("the first tenants", Workload::open(&rig.stack, gpuaas, rng.u64(..))).await?;
        Ok(Self { gpuaas: gpuaas.to_owned(), rig, workload, rng })
    }

    pub async fn play(&self, faults: usize, pace: Duration) -> Result<Report> {
        let storm = self.storm(faults, pace).await?;
        let held = self.watching(self.audit()).await?;
        patiently("the outcasts", self.workload.try_outcasts()).await?;
        patiently("the reports", self.workload.read_reports()).await?;
        let mut emptied = self.watching(self.empty(&held)).await?;
        emptied.trail.verify(&self.gpuaas, &self.rig.stack).await?;
        let statuses = self.workload.portal.statuses.lock().clone();
        Ok(Report::new(storm, self.workload.races(), statuses, &[held, emptied]))
    }

    /// Runs the workload until the last fault has healed, and every client has its answer.
    async fn storm(&self, faults: usize, pace: Duration) -> Result<Storm> {
        let (mut rng, over, began_at) = (self.rng.clone(), CancellationToken::new(), Utc::now());
        let weather = storm::rage(&self.rig, rng.fork(), faults, pace);
        let weather = async {
            let faults = weather.await?;
            over.cancel();
            Ok(Storm { faults, began_at, ended_at: Utc::now() })
        };
        let clients = async {
            tokio::select! {
                served = self.workload.run(rng, pace, &over) => served.context("a client was let down"),
                () = async { over.cancelled().await; sleep(PATIENCE).await } => {
                    anyhow::bail!("clients still get no clear answer {PATIENCE:?} after the last fault")
                }
            }
        };
        Ok(self.watching(async { tokio::try_join!(weather, clients) }).await?.0)
    }

    async fn audit(&self) -> Result<Evidence> {
        let evidence = Evidence::gather(&self.rig.stack, Journal::default(), PATIENCE).await?;
        // Only now, so that it holds what was seen while the site came to rest.
        Ok(Evidence { journal: self.workload.journal(), ..evidence })
    }

    /// Stops the site, and leaves its directory.
    pub fn keep(self) -> Result<PathBuf> {
        self.rig.stack.keep()
    }

    /// Releases every node and mends all that waits for an operator, then audits again.
    async fn empty(&self, held: &Evidence) -> Result<Evidence> {
        let live = held
            .views
            .nodes
            .values()
            .filter(|node| !node.has_ended() && node.cluster_id.0.is_empty());
        patiently("the clusters' deletion", self.workload.delete_clusters()).await?;
        patiently("the releases", self.workload.release_all(live.map(|it| &it.node_id))).await?;
        patiently("the repairs", self.workload.mend()).await?;
        self.workload.portal.journal.lock().mended = true;
        self.audit().await
    }

    async fn watching<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            outcome = work => outcome,
            never = watch::machines(&self.rig, &self.workload.portal.journal) => match never {},
            never = self.rig.shorten_transactions() => match never {},
        }
    }
}

async fn patiently<T>(what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(PATIENCE, work).await.with_context(|| format!("waited in vain for {what}"))?
}
