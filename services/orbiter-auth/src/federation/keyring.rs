//! A provider's signing keys, cached per issuer and kept through an outage.

use std::{collections::HashMap, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use domain::{Error, Result};
use futures::{StreamExt, stream};
use jsonwebtoken::DecodingKey;
use mesh::retry::Policy;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    drivers::oidc::{Keys, Oidc},
    refusal::Refusal,
};

/// After a fetch that did not bring the key asked for, the issuer is left alone this long. One that
/// did costs no pause: a forger cannot cause it, and a rotation is then picked up at once.
const COOLDOWN: Duration = Duration::from_secs(2);
/// A proxy in front of a provider that is down may answer 404, as if the issuer were gone.
const ABSENCE: Duration = Duration::from_mins(15);
const PARALLEL_REFRESHES: usize = 8;

pub(super) struct Keyring {
    provider: Oidc,
    /// Only trusted issuers get here, which bounds the map.
    issuers: parking_lot::Mutex<HashMap<String, Arc<Issuer>>>,
}

struct Issuer {
    url: String,
    provider: Oidc,
    keys: ArcSwap<Keys>,
    /// Since when the provider has shown no keys at all.
    absent_since: parking_lot::Mutex<Option<Instant>>,
    /// Locked throughout a fetch, so that there is one at a time.
    last_miss: Arc<Mutex<Option<Miss>>>,
}

/// A fetch that did not bring the key asked for.
struct Miss {
    at: Instant,
    answer: Error,
}

impl Keyring {
    pub(super) fn new(provider: Oidc) -> Self {
        Self { provider, issuers: parking_lot::Mutex::default() }
    }

    pub(super) async fn key(&self, issuer: &str, key_id: &str) -> Result<DecodingKey> {
        let issuer = self.issuer(issuer);
        if let Some(key) = issuer.cached(key_id) {
            return Ok(key);
        }
        let mut last_miss = Arc::clone(&issuer.last_miss).lock_owned().await;
        // The fetch that we waited for may have settled it.
        if let Some(key) = issuer.cached(key_id) {
            return Ok(key);
        }
        if let Some(miss) = last_miss.as_ref().filter(|miss| miss.at.elapsed() < COOLDOWN) {
            return Err(miss.answer.clone());
        }
        // In a task of its own, so that hanging up halfway is no way around the cooldown.
        let key_id = key_id.to_owned();
        let fetching = tokio::spawn(async move {
            let fetched = issuer.fetch().await;
            let key =
                fetched.and_then(|()| Ok(issuer.cached(&key_id).ok_or(Refusal::UnknownKey)?));
            key.inspect_err(|answer| {
                *last_miss = Some(Miss { at: Instant::now(), answer: answer.clone() });
            })
        });
        fetching.await.map_err(Error::internal)?
    }

    /// Asks the provider itself, whatever is cached.
    pub(super) async fn is_publishing(&self, issuer: &str) -> bool {
        self.provider.signing_keys(issuer).await.is_ok_and(|keys| !keys.is_empty())
    }

    pub(super) async fn refresh_every(&self, interval: Duration) {
        loop {
            tokio::time::sleep(interval).await;
            self.refresh().await;
        }
    }

    /// Fetches the keys of every issuer that has been asked for.
    async fn refresh(&self) {
        let issuers: Vec<_> = self.issuers.lock().values().cloned().collect();
        let refresh = |issuer: Arc<Issuer>| async move {
            // A failure is logged, and leaves the old keys in place, withdrawn ones included.
            let _ = Policy::UNAVAILABLE.retrying(|| issuer.refresh()).await;
        };
        stream::iter(issuers).for_each_concurrent(PARALLEL_REFRESHES, refresh).await;
    }

    fn issuer(&self, url: &str) -> Arc<Issuer> {
        let new = || Issuer {
            url: url.to_owned(),
            provider: self.provider.clone(),
            keys: ArcSwap::default(),
            absent_since: None.into(),
            last_miss: Arc::default(),
        };
        Arc::clone(self.issuers.lock().entry(url.to_owned()).or_insert_with(|| Arc::new(new())))
    }
}

impl Issuer {
    fn cached(&self, key_id: &str) -> Option<DecodingKey> {
        self.keys.load().get(key_id).cloned()
    }

    async fn refresh(&self) -> Result<()> {
        let _turn = self.last_miss.lock().await;
        self.fetch().await
    }

    async fn fetch(&self) -> Result<()> {
        let keys = self.provider.signing_keys(&self.url).await.map_err(|error| {
            tracing::warn!(issuer = %self.url, error = domain::chain(&error), "cannot fetch keys");
            // The token may well be good, so this is no reason to log its holder out.
            Error::unavailable("the identity provider is not answering; try again")
        })?;
        let mut absent_since = self.absent_since.lock();
        *absent_since = keys.is_empty().then(|| absent_since.unwrap_or_else(Instant::now));
        if absent_since.is_none_or(|since| since.elapsed() >= ABSENCE) {
            self.keys.store(Arc::new(keys));
        }
        Ok(())
    }
}
