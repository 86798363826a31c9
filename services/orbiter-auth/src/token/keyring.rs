//! The provider's signing keys, cached per realm and kept through an outage.

use std::{collections::HashMap, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use domain::{Error, RealmName, Result};
use futures::{StreamExt, stream};
use jsonwebtoken::DecodingKey;
use mesh::retry::Policy;
use tokio::{sync::Mutex, time::Instant};

use super::Refusal;
use crate::drivers::keycloak::{Keycloak, Keys};

/// After a fetch that did not bring the key asked for, the realm is left alone this long. One that
/// did costs no pause: a forger cannot cause it, and a rotation is then picked up at once.
const COOLDOWN: Duration = Duration::from_secs(2);
const PARALLEL_REFRESHES: usize = 8;

pub(super) struct Keyring {
    provider: Keycloak,
    /// Only trusted realms get here, which bounds the map.
    realms: parking_lot::Mutex<HashMap<RealmName, Arc<Realm>>>,
}

struct Realm {
    name: RealmName,
    provider: Keycloak,
    keys: ArcSwap<Keys>,
    /// Locked throughout a fetch, so that there is one at a time.
    last_miss: Arc<Mutex<Option<Miss>>>,
}

/// A fetch that did not bring the key asked for.
struct Miss {
    at: Instant,
    answer: Error,
}

impl Keyring {
    pub(super) fn new(provider: Keycloak) -> Self {
        Self { provider, realms: parking_lot::Mutex::default() }
    }

    pub(super) async fn key(&self, realm: &RealmName, key_id: &str) -> Result<DecodingKey> {
        let realm = self.realm(realm);
        if let Some(key) = realm.cached(key_id) {
            return Ok(key);
        }
        let mut last_miss = Arc::clone(&realm.last_miss).lock_owned().await;
        // The fetch that we waited for may have settled it.
        if let Some(key) = realm.cached(key_id) {
            return Ok(key);
        }
        if let Some(miss) = last_miss.as_ref().filter(|miss| miss.at.elapsed() < COOLDOWN) {
            return Err(miss.answer.clone());
        }
        // In a task of its own, so that hanging up halfway is no way around the cooldown.
        let key_id = key_id.to_owned();
        let fetching = tokio::spawn(async move {
            let fetched = realm.fetch().await;
            let key =
                fetched.and_then(|()| Ok(realm.cached(&key_id).ok_or(Refusal::UnknownKey)?));
            key.inspect_err(|answer| {
                *last_miss = Some(Miss { at: Instant::now(), answer: answer.clone() });
            })
        });
        fetching.await.map_err(Error::internal)?
    }

    /// Fetches the keys of every realm that has been asked for.
    pub(super) async fn refresh(&self) {
        let realms: Vec<_> = self.realms.lock().values().cloned().collect();
        let refresh = |realm: Arc<Realm>| async move {
            // A failure is logged, and leaves the old keys in place, withdrawn ones included.
            let _ = Policy::UNAVAILABLE.retrying(|| realm.refresh()).await;
        };
        stream::iter(realms).for_each_concurrent(PARALLEL_REFRESHES, refresh).await;
    }

    fn realm(&self, name: &RealmName) -> Arc<Realm> {
        let new = || Realm {
            name: name.clone(),
            provider: self.provider.clone(),
            keys: ArcSwap::default(),
            last_miss: Arc::default(),
        };
        Arc::clone(self.realms.lock().entry(name.clone()).or_insert_with(|| Arc::new(new())))
    }
}

impl Realm {
    fn cached(&self, key_id: &str) -> Option<DecodingKey> {
        self.keys.load().get(key_id).cloned()
    }

    async fn refresh(&self) -> Result<()> {
        let _turn = self.last_miss.lock().await;
        self.fetch().await
    }

    async fn fetch(&self) -> Result<()> {
        let keys = self.provider.signing_keys(&self.name).await.map_err(|error| {
            tracing::warn!(realm = %self.name, error = domain::chain(&error), "cannot fetch keys");
            // The token may well be good, so this is no reason to log its holder out.
            Error::unavailable("the identity provider is not answering; try again")
        })?;
        self.keys.store(Arc::new(keys));
        Ok(())
    }
}
