//! Tells this process which passports have gone stale, within moments of the change.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use domain::{Code, Epochs, Error};
use proto::auth::v1::{
    self as api, PassportKey, WatchRevocationsRequest,
    passport_service_client::PassportServiceClient,
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::Channel;

/// How often orbiter-auth shows that it has nothing new.
pub const HEARTBEAT: Duration = Duration::from_millis(400);
/// A replica that is silent for this long is given up for another.
const SILENCE: Duration = Duration::from_secs(1);
const RECONNECT: Duration = Duration::from_millis(200);
const STALE: &str = "stale_passport";

/// The latest word from orbiter-auth. While none of its replicas answers, nothing new is learnt,
/// and a passport counts for the rest of its minute.
#[derive(Clone)]
pub struct Revocations(watch::Sender<Arc<api::Revocations>>);

impl Revocations {
    pub(crate) fn new() -> Self {
        Self(watch::Sender::default())
    }

    pub fn is_stale(&self, passport: &Epochs) -> bool {
        is_behind(passport, &self.0.borrow().epochs)
    }

    /// Waits until [`Self::is_stale`] holds.
    pub async fn staleness(&self, passport: &Epochs) {
        // `self` holds the sender, so the channel stays open.
        let _ = self.0.subscribe().wait_for(|now| is_behind(passport, &now.epochs)).await;
    }

    pub(crate) fn key(&self, key_id: &str) -> Option<PassportKey> {
        self.0.borrow().keys.iter().find(|key| key.key_id == key_id).cloned()
    }

    pub(crate) fn replace_keys(&self, keys: Vec<PassportKey>) {
        self.0.send_modify(|known| Arc::make_mut(known).keys = keys);
    }

    pub(crate) async fn follow(self, auth: Channel) -> Infallible {
        let mut auth = PassportServiceClient::new(auth);
        loop {
            let opened = timeout(SILENCE, auth.watch_revocations(WatchRevocationsRequest {}));
            if let Ok(Ok(feed)) = opened.await {
                let mut feed = feed.into_inner();
                while let Ok(Ok(Some(news))) = timeout(SILENCE, feed.message()).await {
                    if let Some(revocations) = news.revocations {
                        self.learn(revocations);
                    }
                }
            }
            sleep(RECONNECT).await;
        }
    }

    /// An epoch never goes back, although one replica may be a moment behind another.
    fn learn(&self, mut news: api::Revocations) {
        self.0.send_modify(|known| {
            for (tenant, epoch) in &mut news.epochs {
                *epoch = known.epochs.get(tenant).map_or(*epoch, |known| *known.max(epoch));
            }
            *known = Arc::new(news);
        });
    }
}

fn is_behind(passport: &Epochs, present: &BTreeMap<String, i64>) -> bool {
    passport.iter().any(|(tenant, then)| present.get(tenant).is_some_and(|now| now > then))
}

/// The refusal that makes the edge fetch a new passport, and try again.
pub fn stale() -> Error {
    Error::new(Code::Unauthenticated, "the passport is no longer valid").because(STALE)
}

pub fn is_stale_refusal(error: &Error) -> bool {
    error.reason.as_deref() == Some(STALE)
}
