//! The reads and writes that concurrent callers share.

use std::{collections::HashMap, marker::PhantomData, sync::Arc, time::Duration};

use domain::time;
use store::{Batch, Database, Result, Transaction};
use tokio::time::Instant;

use crate::{
    Change, Claim, Record, Resource, Workflow,
    storage::{Claimed, Due, Held, Storage},
    table::Table,
};

pub(crate) struct Reads<R, D>(pub(crate) D, pub(crate) PhantomData<fn() -> R>);

impl<R: Resource, D: Storage> Batch for Reads<R, D> {
    type Item = String;
    type Answer = Option<Record<R>>;

    async fn run(&self, ids: &[String]) -> Result<Vec<Self::Answer>> {
        let found: Vec<Record<R>> = self.0.load(None, ids).await?;
        let found: HashMap<_, _> = found.iter().map(|record| (record.id(), record)).collect();
        Ok(ids.iter().map(|id| found.get(id.as_str()).copied().cloned()).collect())
    }
}

pub(crate) struct Creations<R, D>(pub(crate) Table<R, D>);

impl<R: Resource, D: Storage> Batch for Creations<R, D> {
    type Item = Record<R>;
    type Answer = ();

    async fn run(&self, records: &[Record<R>]) -> Result<Vec<()>> {
        let mut tx = self.0.db.begin().await?;
        self.0.insert(&mut tx, records).await?;
        tx.commit().await?;
        Ok(vec![(); records.len()])
    }
}

pub(crate) struct Saves<R, D>(pub(crate) Table<R, D>);

impl<R: Resource, D: Storage> Batch for Saves<R, D> {
    type Item = Change<R>;
    /// Whether the record was still as its writer had read it.
    type Answer = bool;

    async fn run(&self, changes: &[Change<R>]) -> Result<Vec<bool>> {
        let mut tx = self.0.db.begin().await?;
        let written = self.0.write(&mut tx, &Vec::from_iter(changes)).await?;
        tx.commit().await?;
        Ok(written)
    }
}

pub(crate) struct Nudges<R, D>(pub(crate) Table<R, D>);

impl<R: Resource, D: Storage> Batch for Nudges<R, D> {
    type Item = String;
    type Answer = ();

    async fn run(&self, ids: &[String]) -> Result<Vec<()>> {
        let at = time::now();
        self.0.db.nudge::<R>(ids, at).await?;
        self.0.signals.wake(ids.iter().map(|id| Due { id: id.clone(), tenant_id: None, at }));
        Ok(vec![(); ids.len()])
    }
}

pub(crate) struct Claims<R, D> {
    pub(crate) table: Table<R, D>,
    pub(crate) duration: Duration,
}

/// A record that is a worker's own for now.
pub(crate) struct Grant<R> {
    pub(crate) claimed: Claimed<R>,
    pub(crate) token: String,
    pub(crate) claim: Claim,
}

impl<R: Resource, D: Storage> Batch for Claims<R, D> {
    type Item = String;
    /// `None` if the record is not due after all, or is another worker's.
    type Answer = Option<Grant<R>>;

    async fn run(&self, ids: &[String]) -> Result<Vec<Self::Answer>> {
        let token = uuid::Uuid::new_v4().to_string();
        // Counted from before the query, so that it runs out here before it does in the store.
        let end = Instant::now() + self.duration;
        let claimed = self.table.db.claim::<R>(ids, &token, time::now() + self.duration).await?;
        let mut claimed: HashMap<_, _> =
            claimed.into_iter().map(|it| (it.record.id().to_owned(), it)).collect();
        let grant = |claimed| Grant { claimed, token: token.clone(), claim: Claim::until(end) };
        Ok(ids.iter().map(|id| claimed.remove(id).map(grant)).collect())
    }
}

pub(crate) struct Renewals<R, D> {
    pub(crate) table: Table<R, D>,
    pub(crate) duration: Duration,
}

impl<R: Resource, D: Storage> Batch for Renewals<R, D> {
    type Item = Held;
    /// When the claim now runs out, or `None` if it is lost.
    type Answer = Option<Instant>;

    async fn run(&self, claims: &[Held]) -> Result<Vec<Option<Instant>>> {
        let end = Instant::now() + self.duration;
        let renewed = self.table.db.renew::<R>(claims, time::now() + self.duration).await?;
        Ok(claims.iter().map(|held| renewed.contains(held).then_some(end)).collect())
    }
}

pub(crate) struct Commits<W: Workflow> {
    pub(crate) table: Table<W::Resource, W::Database>,
    pub(crate) workflow: Arc<W>,
}

/// What one step leaves to be committed.
pub(crate) struct Commit<W: Workflow> {
    pub(crate) change: Change<W::Resource>,
    pub(crate) effects: Arc<[W::Effect]>,
}

impl<W: Workflow> Batch for Commits<W> {
    type Item = Arc<Commit<W>>;
    /// Whether the write's conditions held.
    type Answer = bool;

    async fn run(&self, commits: &[Self::Item]) -> Result<Vec<bool>> {
        let mut tx = self.table.db.begin().await?;
        let changes: Vec<_> = commits.iter().map(|commit| &commit.change).collect();
        let written = self.table.write(&mut tx, &changes).await?;
        for (commit, &written) in commits.iter().zip(&written) {
            for effect in if written { &*commit.effects } else { &[] } {
                // An effect belongs to the request behind its own step.
                let applied = self.workflow.apply(&mut tx, effect);
                commit.change.origin.clone().run("an effect", None, applied).await?;
            }
        }
        tx.commit().await?;
        Ok(written)
    }
}
