//! Takes one claimed record as far as it will go.

use std::{sync::Arc, time::Duration};

use domain::time::{self, Time};
use store::{Database, Result, Transaction};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    Claim, Outcome, Record, Records, Resource, Step, Workflow,
    storage::{Claimed, Release, Storage, Writer},
};

pub(crate) struct Worker<W: Workflow> {
    workflow: Arc<W>,
    records: Records<W::Resource, W::Database>,
    id: String,
    token: String,
    claim: Claim,
    claim_time: Duration,
    first: Claimed<W::Resource>,
}

/// What a step leaves to be committed, and what follows it.
struct Decision<W: Workflow> {
    after: Record<W::Resource>,
    effects: Vec<W::Effect>,
    next: Next,
    /// Errors in a row, which set the backoff.
    failures: u32,
}

enum Next {
    Step,
    /// Let go of the record until then, or until it changes.
    Rest(Option<Time>),
}

enum Stopped {
    /// The record is no longer this worker's.
    AtRest,
    /// At shutdown, with the claim still held.
    BetweenSteps,
}

impl<W: Workflow> Worker<W> {
    pub(crate) async fn claim_next(
        workflow: &Arc<W>,
        records: &Records<W::Resource, W::Database>,
        claim_time: Duration,
    ) -> Result<Option<Self>> {
        let token = uuid::Uuid::new_v4().to_string();
        // Counted from before the query, so that it runs out here before it does in the store.
        let claim = Claim::lasting(claim_time);
        let claimed = records.db().claim::<W::Resource>(&token, time::now() + claim_time).await?;
        Ok(claimed.map(|first| Self {
            workflow: Arc::clone(workflow),
            records: records.clone(),
            id: first.record.id().to_owned(),
            token,
            claim,
            claim_time,
            first,
        }))
    }

    pub(crate) async fn run(self, shutdown: CancellationToken) {
        let (kind, id) = (W::Resource::KIND, &self.id);
        let out_of_time = async {
            shutdown.cancelled().await;
            tokio::time::sleep(self.claim_time / 4).await;
        };
        let due_at = tokio::select! {
            worked = self.work(&shutdown) => match worked {
                Ok(Stopped::AtRest) => return,
                Ok(Stopped::BetweenSteps) => time::now(),
                Err(error) => {
                    tracing::warn!(kind, id, error = domain::chain(&error), "cannot commit a step");
                    time::now() + W::RETRY.backoff(1)
                }
            },
            () = self.keep_claim() => return tracing::warn!(kind, id, "lost a claim"),
            // A write may still be on its way to a device, so the claim is left to run out.
            () = out_of_time => return tracing::warn!(kind, id, "abandoned a step"),
        };
        // If this fails too, the claim simply runs out.
        let release = Release { due_at: Some(due_at), failures: self.first.failures, seen: None };
        let _ = self.records.db().release::<W::Resource>(id, &self.token, release).await;
    }

    /// Returns only when the claim is lost.
    async fn keep_claim(&self) {
        loop {
            tokio::time::sleep(self.claim_time / 4).await;
            let (end, until) = (Instant::now() + self.claim_time, time::now() + self.claim_time);
            match self.records.db().renew::<W::Resource>(&self.id, &self.token, until).await {
                Ok(true) => self.claim.extend(end),
                Ok(false) => return,
                // The fence stops this worker's writes if the store stays away.
                Err(_) => {}
            }
        }
    }

    async fn work(&self, shutdown: &CancellationToken) -> Result<Stopped> {
        let mut held = Some(self.first.clone());
        while let Some(claimed) = held {
            if shutdown.is_cancelled() {
                return Ok(Stopped::BetweenSteps);
            }
            let operation = format!("{}/{}", W::Resource::KIND, claimed.record.resource.phase());
            held = claimed.record.origin.clone().run(&operation, None, self.turn(claimed)).await?;
        }
        Ok(Stopped::AtRest)
    }

    /// Runs and commits one step. Returns the record if this worker should go on with it.
    async fn turn(&self, claimed: Claimed<W::Resource>) -> Result<Option<Claimed<W::Resource>>> {
        let db = self.records.db();
        let Decision { after, effects, next, failures } = self.decide(&claimed).await;
        let before = &claimed.record;

        let changed = after.resource != before.resource || after.progress != before.progress;
        let record = if !changed && effects.is_empty() {
            claimed.record
        } else if self.commit(before, &after, &effects).await? {
            after
        } else {
            return db.reread(&self.id, &self.token).await;
        };

        let Next::Rest(due_at) = next else {
            return Ok(Some(Claimed { record, nudges: claimed.nudges, failures }));
        };
        let release = Release { due_at, failures, seen: Some((record.version, claimed.nudges)) };
        if db.release::<W::Resource>(&self.id, &self.token, release).await? {
            return Ok(None);
        }
        db.reread(&self.id, &self.token).await
    }

    async fn decide(&self, claimed: &Claimed<W::Resource>) -> Decision<W> {
        let before = &claimed.record;
        let (kind, id, phase) = (W::Resource::KIND, &self.id, before.resource.phase());
        let mut resource = before.resource.clone();
        let mut step =
            Step { claim: self.claim.clone(), since: before.progress.since, effects: Vec::new() };
        let backoff = W::RETRY.backoff(claimed.failures + 1);
        let mut failures = 0;

        let started = Instant::now();
        let mut outcome =
            self.workflow.step(&mut resource, &mut step).await.unwrap_or_else(|error| {
                tracing::warn!(kind, id, phase, error = domain::chain(&error), "a step failed");
                resource = before.resource.clone();
                step.effects.clear();
                failures = claimed.failures + 1;
                if error.is_transient() {
                    Outcome::wait(error.detail, error.retry_after.unwrap_or(backoff))
                } else {
                    Outcome::Fail(error.detail)
                }
            });
        metrics::histogram!("gpuaas_step_seconds", "kind" => kind, "phase" => phase)
            .record(started.elapsed());

        let limit = self.workflow.deadline(&resource).filter(|_| resource.phase() == phase);
        let failure = match (&outcome, limit) {
            (Outcome::Fail(reason), _) => Some(reason.clone()),
            (Outcome::Wait { reason, .. }, Some(limit)) if step.elapsed() >= limit => {
                Some(format!("timed out after {}: {reason}", humantime::format_duration(limit)))
            }
            _ => None,
        };
        if let Some(reason) = failure {
            let failed_in = resource.phase();
            self.workflow.fail(&mut resource, reason.clone(), &mut step);
            (outcome, failures) = match outcome {
                _ if resource.phase() != failed_in => (Outcome::Advance, 0),
                Outcome::Wait { after, .. } => (Outcome::wait(reason, after), failures),
                _ => (Outcome::wait(reason, backoff), claimed.failures + 1),
            };
        }

        let mut after = before.succeed(resource);
        let deadline = self.workflow.deadline(&after.resource);
        after.progress.deadline = deadline.map(|limit| after.progress.since + limit);
        after.progress.waiting_for = None;
        let next = match outcome {
            Outcome::Advance | Outcome::Fail(_) => Next::Step,
            Outcome::Done => Next::Rest(None),
            Outcome::Wait { reason, after: pause } => {
                after.progress.waiting_for = Some(reason);
                let now = time::now();
                let coming_deadline = after.progress.deadline.filter(|&deadline| deadline > now);
                Next::Rest(coming_deadline.into_iter().chain([now + pause]).min())
            }
        };
        Decision { after, effects: step.effects, next, failures }
    }

    /// False if a handler changed the record, another worker took it over, or an effect is stale.
    async fn commit(
        &self,
        before: &Record<W::Resource>,
        after: &Record<W::Resource>,
        effects: &[W::Effect],
    ) -> Result<bool> {
        store::retry(|| async {
            let mut tx = self.records.db().begin().await?;
            if !self.records.write(&mut tx, before, after, Writer::Worker(&self.token)).await? {
                return Ok(false);
            }
            for effect in effects {
                match self.workflow.apply(&mut tx, effect).await {
                    Err(store::Error::Stale) => return Ok(false),
                    applied => applied?,
                }
            }
            tx.commit().await?;
            Ok(true)
        })
        .await
    }
}
