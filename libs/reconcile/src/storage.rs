//! The loop's queries, for each store. Most take many records, since a round trip costs far more
//! than a record does.
//!
//! Beside a [`Record`]'s own fields, each stored one has `due_at` (null while idle), `share` (whose
//! turn it waits for), `claim` and `claimed_until`, `nudges` and `failures`. Times come from the
//! replicas' clocks; skew shifts when a claim is taken over, and never lets two commits through.

mod mongo;
mod postgres;

use std::{collections::HashSet, sync::Arc};

use domain::{TenantId, time::Time};
use store::{Database, Result};

use crate::{Record, Resource};

/// A record that can be claimed from that time on.
#[derive(Clone, Debug)]
pub struct Due {
    pub id: String,
    pub tenant_id: Option<TenantId>,
    pub at: Time,
}

impl Due {
    pub(crate) fn of<R: Resource>(record: &Record<R>, at: Time) -> Self {
        Self { id: record.id().to_owned(), tenant_id: record.resource.share().cloned(), at }
    }
}

#[derive(Clone, Debug)]
pub struct Claimed<R> {
    pub(crate) record: Record<R>,
    pub(crate) nudges: i64,
    pub(crate) failures: u32,
}

/// One claim on one record.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Deserialize, sqlx::FromRow)]
pub struct Held {
    #[serde(rename = "_id")]
    pub id: String,
    pub claim: String,
}

/// A claimed record that cannot be read comes up again later, and holds up no other meanwhile.
fn readable<R: Resource>(
    id: Option<&str>,
    read: Result<Claimed<R>, impl std::error::Error + 'static>,
) -> Option<Claimed<R>> {
    if let Err(error) = &read {
        tracing::error!(kind = R::KIND, id, error = domain::chain(error), "cannot read a record");
    }
    read.ok()
}

/// Takes effect only while the stored record has this version.
#[derive(Clone, Debug)]
pub struct Write<R> {
    pub id: String,
    pub version: u64,
    /// `None` leaves the record's own fields alone.
    pub record: Option<Arc<Record<R>>>,
    pub writer: Writer,
}

#[derive(Clone, Debug)]
pub enum Writer {
    Handler {
        due_at: Option<Time>,
    },
    /// Writes only while this claim is on the record.
    Worker {
        token: String,
        rest: Option<Rest>,
    },
}

impl Writer {
    /// A worker tells its loop by itself.
    pub(crate) fn wakes_at(&self) -> Option<Time> {
        match self {
            Self::Handler { due_at } => *due_at,
            Self::Worker { .. } => None,
        }
    }
}

/// Lets go of the claim in the same write, which fails if the record was nudged meanwhile.
#[derive(Clone, Copy, Debug)]
pub struct Rest {
    pub(crate) due_at: Option<Time>,
    pub(crate) failures: u32,
    pub(crate) nudges: i64,
}

/// Each `bool` says whether a write's conditions held.
pub trait Storage: Database {
    fn prepare<R: Resource>(&self) -> impl Future<Output = Result<()>> + Send;

    /// Those that exist, in any order.
    fn load<R: Resource>(
        &self,
        tx: Option<&mut Self::Tx>,
        ids: &[String],
    ) -> impl Future<Output = Result<Vec<Record<R>>>> + Send;

    fn insert<R: Resource>(
        &self,
        tx: &mut Self::Tx,
        records: &[Record<R>],
    ) -> impl Future<Output = Result<()>> + Send;

    fn write<R: Resource>(
        &self,
        tx: &mut Self::Tx,
        writes: &[&Write<R>],
    ) -> impl Future<Output = Result<Vec<bool>>> + Send;

    fn nudge<R: Resource>(
        &self,
        ids: &[String],
        now: Time,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Every record that can be claimed by then, unless its claim is renewed.
    fn due<R: Resource>(&self, by: Time) -> impl Future<Output = Result<Vec<Due>>> + Send;

    /// How many records are still in a phase whose deadline has passed.
    fn overdue<R: Resource>(&self, now: Time) -> impl Future<Output = Result<u64>> + Send;

    /// Those of them whose deadlines passed first.
    fn most_overdue<R: Resource>(
        &self,
        now: Time,
        limit: i64,
    ) -> impl Future<Output = Result<Vec<Record<R>>>> + Send;

    /// Claims those of the records that are due and unclaimed.
    fn claim<R: Resource>(
        &self,
        ids: &[String],
        token: &str,
        until: Time,
    ) -> impl Future<Output = Result<Vec<Claimed<R>>>> + Send;

    /// `None` if the claim is no longer on the record.
    fn reread<R: Resource>(
        &self,
        id: &str,
        token: &str,
    ) -> impl Future<Output = Result<Option<Claimed<R>>>> + Send;

    /// Returns those that still held.
    fn renew<R: Resource>(
        &self,
        claims: &[Held],
        until: Time,
    ) -> impl Future<Output = Result<HashSet<Held>>> + Send;

    /// Gives up a claim whatever has happened to the record.
    fn release<R: Resource>(
        &self,
        id: &str,
        token: &str,
        due_at: Time,
    ) -> impl Future<Output = Result<()>> + Send;
}
