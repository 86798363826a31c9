use std::time::Duration;

use aws_lc_rs::signature::Ed25519KeyPair;
use domain::Service;
use mesh::retry::Policy;
use tokio::{sync::watch, time::Instant};

use crate::{Error, Result, Sealed, Sealer, idempotency::FirstAnswer};

/// How long a transaction keeps starting over before its caller is told to try again.
const CONTENTION_LIMIT: Duration = Duration::from_secs(10);

/// What the shared mechanisms need from a store.
pub trait Database: Clone + Send + Sync + 'static {
    type Tx: Transaction;
    /// Identifies one entry of the outbox.
    type Position: Send + Sync;

    fn begin(&self) -> impl Future<Output = Result<Self::Tx>> + Send;

    fn sealer(&self) -> &Sealer;

    /// Whether a restore has a [hold](crate::hold) on it.
    fn is_held(&self) -> impl Future<Output = Result<bool>> + Send;

    /// Marked whenever this process commits an event.
    fn outbox_signal(&self) -> &watch::Sender<()>;

    fn append_events(
        &self,
        tx: &mut Self::Tx,
        consumer: Service,
        events: &[Vec<u8>],
    ) -> impl Future<Output = Result<()>> + Send;

    /// The oldest entries, from one snapshot.
    fn pending_events(
        &self,
        consumer: Service,
        limit: u32,
    ) -> impl Future<Output = Result<Vec<(Self::Position, Vec<u8>)>>> + Send;

    fn remove_events(&self, entries: &[Self::Position]) -> impl Future<Output = Result<()>> + Send;

    fn find_answer(&self, id: &str) -> impl Future<Output = Result<Option<FirstAnswer>>> + Send;

    /// Fails with [`Error::Duplicate`] or [`Error::Contended`] if one of them exists.
    fn save_answers(
        &self,
        tx: &mut Self::Tx,
        answers: Vec<FirstAnswer>,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Removes this very answer, and not a later one under its id.
    fn remove_answer(&self, answer: &FirstAnswer) -> impl Future<Output = Result<()>> + Send;

    /// Stores `candidate` unless the name is taken, and returns what the name then holds.
    fn keep_secret(
        &self,
        name: &str,
        candidate: Sealed,
    ) -> impl Future<Output = Result<Sealed>> + Send;
}

/// Dropping one rolls it back.
pub trait Transaction: Send {
    /// Runs `action` once the transaction has committed, typically to wake a worker.
    fn after_commit(&mut self, action: impl FnOnce() + Send + 'static);

    fn commit(self) -> impl Future<Output = Result<()>> + Send;
}

pub(crate) type Actions = Vec<Box<dyn FnOnce() + Send>>;

/// Starts `work` over while it is [`Error::Contended`]. It must read what it needs afresh each
/// time, and call nothing outside the database.
pub async fn retry<T, F>(mut work: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let give_up_at = Instant::now() + CONTENTION_LIMIT;
    let mut ceiling_millis = 4;
    loop {
        match work().await {
            Err(Error::Contended) if Instant::now() < give_up_at => {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..ceiling_millis))).await;
                ceiling_millis = (ceiling_millis * 2).min(128);
            }
            settled => return settled,
        }
    }
}

/// The Ed25519 key of that name in PKCS#8, made by whichever replica asks first.
pub async fn signing_key(db: &impl Database, name: &str) -> Result<Vec<u8>> {
    let fresh = Ed25519KeyPair::generate().and_then(|pair| pair.to_pkcs8v1());
    let candidate = db.sealer().seal(name, fresh.map_err(Error::broken)?.as_ref())?;
    Ok(db.sealer().open(name, &db.keep_secret(name, candidate).await?)?)
}

/// Begins the name of an empty secret, which ends in the fingerprint of a key that has sealed here.
pub const KEY_IN_USE: &str = "sealing-key/";

/// By this a restore knows which keys a backup needs.
pub(crate) async fn note_sealing_key(db: &impl Database) -> Result<()> {
    let name = format!("{KEY_IN_USE}{}", db.sealer().fingerprint());
    let note = || async { db.keep_secret(&name, db.sealer().seal(&name, &[])?).await };
    retry(|| async { note().await.map_err(Error::lost_race) }).await.map(drop)
}

/// Services start in any order, and so may their database.
pub(crate) async fn wait_until_up<T, F>(mut probe: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    loop {
        match probe().await {
            Err(error @ Error::Unavailable(_)) => {
                tracing::warn!(error = domain::chain(&error), "waiting for the database");
                tokio::time::sleep(Policy::UNAVAILABLE.first_backoff).await;
            }
            settled => return settled,
        }
    }
}
