//! The loop's queries, for each store.
//!
//! Beside a [`Record`]'s own fields, each stored one has `due_at` (null while idle), `claim` and
//! `claimed_until`, `nudges` and `failures`. Times come from the replicas' clocks; skew shifts when
//! a claim is taken over, and never lets two commits through.

mod mongo;
mod postgres;

use domain::time::Time;
use store::{Database, Result};

use crate::{Record, Resource};

#[derive(Clone, Debug)]
pub struct Claimed<R> {
    pub(crate) record: Record<R>,
    pub(crate) nudges: i64,
    pub(crate) failures: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum Writer<'a> {
    /// Makes the record due.
    Handler,
    /// Writes only while this claim is on the record.
    Worker(&'a str),
}

#[derive(Clone, Copy, Debug)]
pub struct Release {
    pub(crate) due_at: Option<Time>,
    pub(crate) failures: u32,
    /// Release only if the version and the nudges are still these.
    pub(crate) seen: Option<(u64, i64)>,
}

/// Each `bool` says whether the write's conditions held.
pub trait Storage: Database {
    fn prepare<R: Resource>(&self) -> impl Future<Output = Result<()>> + Send;

    fn load<R: Resource>(
        &self,
        tx: Option<&mut Self::Tx>,
        id: &str,
    ) -> impl Future<Output = Result<Option<Record<R>>>> + Send;

    fn insert<R: Resource>(
        &self,
        tx: &mut Self::Tx,
        records: &[Record<R>],
    ) -> impl Future<Output = Result<()>> + Send;

    fn replace<R: Resource>(
        &self,
        tx: &mut Self::Tx,
        version: u64,
        with: &Record<R>,
        writer: Writer<'_>,
    ) -> impl Future<Output = Result<bool>> + Send;

    fn nudge<R: Resource>(&self, id: &str) -> impl Future<Output = Result<()>> + Send;

    /// When the next unclaimed record is due.
    fn next_due<R: Resource>(&self) -> impl Future<Output = Result<Option<Time>>> + Send;

    /// Claims the record that has been due the longest.
    fn claim<R: Resource>(
        &self,
        token: &str,
        until: Time,
    ) -> impl Future<Output = Result<Option<Claimed<R>>>> + Send;

    /// `None` if the claim is no longer on the record.
    fn reread<R: Resource>(
        &self,
        id: &str,
        token: &str,
    ) -> impl Future<Output = Result<Option<Claimed<R>>>> + Send;

    fn renew<R: Resource>(
        &self,
        id: &str,
        token: &str,
        until: Time,
    ) -> impl Future<Output = Result<bool>> + Send;

    fn release<R: Resource>(
        &self,
        id: &str,
        token: &str,
        release: Release,
    ) -> impl Future<Output = Result<bool>> + Send;
}
