//! Takes one claimed record as far as it will go.

use std::{sync::Arc, time::Duration};

use domain::time::{self, Time};
use store::{Batcher, Error, Pace, Result};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    Change, Claim, Outcome, Record, Resource, Step, Workflow,
    batches::{Claims, Commit, Commits, Grant, Renewals},
    sabotage,
    storage::{Claimed, Due, Held, Rest, Storage, Writer},
    table::Table,
};

/// What the workers of one loop share.
pub(crate) struct Crew<W: Workflow> {
    workflow: Arc<W>,
    db: W::Database,
    claims: Batcher<Claims<W::Resource, W::Database>>,
    renewals: Batcher<Renewals<W::Resource, W::Database>>,
    commits: Batcher<Commits<W>>,
    claim_time: Duration,
    shutdown: CancellationToken,
}

struct Worker<'a, W: Workflow> {
    crew: &'a Crew<W>,
    id: &'a str,
    token: String,
    claim: Claim,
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

enum Turned<R> {
    /// The worker goes on with this.
    Held(Claimed<R>),
    /// The record is no longer this worker's.
    Left(Option<Due>),
}

impl<W: Workflow> Crew<W> {
    pub(crate) fn new(
        workflow: W,
        table: &Table<W::Resource, W::Database>,
        claim_time: Duration,
        shutdown: CancellationToken,
    ) -> Arc<Self> {
        let workflow = Arc::new(workflow);
        let (pace, duration) = (Pace::Unhurried, claim_time);
        Arc::new(Self {
            claims: Batcher::start(pace, Claims { table: table.clone(), duration }),
            renewals: Batcher::start(pace, Renewals { table: table.clone(), duration }),
            commits: Batcher::start(
                pace,
                Commits { table: table.clone(), workflow: workflow.clone() },
            ),
            db: table.db.clone(),
            workflow,
            claim_time,
            shutdown,
        })
    }

    /// Works on a record if it is due. Returns when it is due next, as far as is known.
    pub(crate) async fn attend(&self, id: &str) -> Option<Due> {
        let grant = self.claims.submit(id.to_owned()).await.unwrap_or_else(|error| {
            let (kind, error) = (W::Resource::KIND, domain::chain(&error));
            tracing::warn!(kind, id, error, "cannot claim a record");
            None
        });
        let Grant { claimed, token, claim } = grant?;
        Worker { crew: self, id, token, claim }.run(claimed).await
    }
}

impl<W: Workflow> Worker<'_, W> {
    async fn run(&self, claimed: Claimed<W::Resource>) -> Option<Due> {
        let (kind, id) = (W::Resource::KIND, self.id);
        let unfinished = Due::of(&claimed.record, time::now());
        let out_of_time = async {
            self.crew.shutdown.cancelled().await;
            tokio::time::sleep(self.crew.claim_time / 4).await;
        };
        let pause = tokio::select! {
            worked = self.work(claimed) => match worked {
                Ok(Turned::Left(due)) => return due,
                Ok(Turned::Held(_)) => Duration::ZERO,
                Err(error) => {
                    tracing::warn!(kind, id, error = domain::chain(&error), "cannot commit a step");
                    W::RETRY.backoff(1)
                }
            },
            () = self.keep_claim() => {
                tracing::warn!(kind, id, "lost a claim");
                return None;
            }
            // A write may still be on its way to a device, so the claim is left to run out.
            () = out_of_time => {
                tracing::warn!(kind, id, "abandoned a step");
                return None;
            }
        };
        let at = time::now() + pause;
        // If this fails too, the claim simply runs out.
        self.crew.db.release::<W::Resource>(id, &self.token, at).await.ok()?;
        Some(Due { at, ..unfinished })
    }

    /// Returns only when the claim is lost.
    async fn keep_claim(&self) {
        loop {
            tokio::time::sleep(self.crew.claim_time / 4).await;
            let held = Held { id: self.id.to_owned(), claim: self.token.clone() };
            match self.crew.renewals.submit(held).await {
                Ok(Some(end)) => self.claim.extend(end),
                Ok(None) => return,
                // The fence stops this worker's writes if the store stays away.
                Err(_) => {}
            }
        }
    }

    /// Still holds the record only at shutdown.
    async fn work(&self, mut claimed: Claimed<W::Resource>) -> Result<Turned<W::Resource>> {
        while !self.crew.shutdown.is_cancelled() {
            let operation = format!("{}/{}", W::Resource::KIND, claimed.record.resource.phase());
            match claimed.record.origin.clone().run(&operation, None, self.turn(claimed)).await? {
                Turned::Held(next) => claimed = next,
                left @ Turned::Left(_) => return Ok(left),
            }
        }
        Ok(Turned::Held(claimed))
    }

    /// Runs and commits one step.
    async fn turn(&self, claimed: Claimed<W::Resource>) -> Result<Turned<W::Resource>> {
        let Decision { after, effects, next, failures } = self.decide(&claimed).await;
        let Claimed { record: before, mut nudges, .. } = claimed;
        let changed = after.resource != before.resource || after.progress != before.progress;
        let after = (changed || !effects.is_empty()).then(|| Arc::new(after));
        let effects = Arc::from(effects);
        let commit = |rest| {
            let writer = Writer::Worker { token: self.token.clone(), rest };
            let change = Change::new(&before, after.clone(), writer);
            self.commit(Commit { change, effects: Arc::clone(&effects) })
        };

        if let Next::Rest(due_at) = next {
            if commit(Some(Rest { due_at, failures, nudges })).await? {
                let record = after.as_deref().unwrap_or(&before);
                return Ok(Turned::Left(due_at.map(|at| Due::of(record, at))));
            }
            match self.reread().await? {
                // Only a nudge came between. The step stands, and another follows.
                Turned::Held(now)
                    if now.record.version == before.version && now.nudges != nudges =>
                {
                    nudges = now.nudges;
                }
                overtaken => return Ok(overtaken),
            }
        }
        if after.is_some() && !commit(None).await? {
            return self.reread().await;
        }
        let record = after.map_or(before, Arc::unwrap_or_clone);
        Ok(Turned::Held(Claimed { record, nudges, failures }))
    }

    async fn reread(&self) -> Result<Turned<W::Resource>> {
        let claimed = self.crew.db.reread(self.id, &self.token).await?;
        Ok(claimed.map_or(Turned::Left(None), Turned::Held))
    }

    async fn decide(&self, claimed: &Claimed<W::Resource>) -> Decision<W> {
        let before = &claimed.record;
        let (kind, id, phase) = (W::Resource::KIND, self.id, before.resource.phase());
        let mut resource = before.resource.clone();
        let mut step =
            Step { claim: self.claim.clone(), since: before.progress.since, effects: Vec::new() };
        let backoff = sabotage::backoff(W::RETRY.backoff(claimed.failures + 1));
        let mut failures = 0;

        let started = Instant::now();
        let mut outcome =
            self.crew.workflow.step(&mut resource, &mut step).await.unwrap_or_else(|error| {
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

        let limit = self.crew.workflow.deadline(&resource).filter(|_| resource.phase() == phase);
        let failure = match (&outcome, limit) {
            (Outcome::Fail(reason), _) => Some(reason.clone()),
            (Outcome::Wait { reason, .. }, Some(limit)) if step.elapsed() >= limit => {
                Some(format!("timed out after {}: {reason}", humantime::format_duration(limit)))
            }
            _ => None,
        };
        if let Some(reason) = failure {
            let failed_in = resource.phase();
            self.crew.workflow.fail(&mut resource, reason.clone(), &mut step);
            (outcome, failures) = match outcome {
                _ if resource.phase() != failed_in => (Outcome::Advance, 0),
                Outcome::Wait { after, .. } => (Outcome::wait(reason, after), failures),
                _ => (Outcome::wait(reason, backoff), claimed.failures + 1),
            };
        }

        let mut after = before.succeed(resource);
        let deadline = self.crew.workflow.deadline(&after.resource);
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
    async fn commit(&self, commit: Commit<W>) -> Result<bool> {
        let commit = Arc::new(commit);
        match store::retry(|| self.crew.commits.submit(Arc::clone(&commit))).await {
            Err(Error::Stale) => Ok(false),
            settled => settled,
        }
    }
}
