//! Trades callers' tokens for passports, and keeps each for as long as orbiter-auth allows.

mod flights;

use std::{collections::HashMap, sync::Arc, time::Duration};

use aws_lc_rs::digest::{SHA256, digest};
use domain::{Error, ProjectId, Result, TenantId};
use mesh::{Channel, revocations::Revocations};
use parking_lot::Mutex;
use prost_reflect::DynamicMessage;
use proto::auth::v1::{
    ExchangeTokenRequest, ExchangeTokenResponse, OpenBrowserSessionRequest,
    passport_service_client::PassportServiceClient,
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use self::flights::Flights;

const CAPACITY: usize = 20_000;
/// Between two new tokens on one WebSocket, which no rate limit counts.
const RENEWAL_PAUSE: Duration = Duration::from_secs(1);

type Key = (Vec<u8>, Named);

pub(crate) struct Passports {
    auth: PassportServiceClient<Channel>,
    revocations: Revocations,
    /// By the token's digest, so that no token stays in memory.
    cache: Mutex<HashMap<Key, Cached>>,
    exchanges: Flights<Key>,
}

/// All that a passport is asked for with.
#[derive(Clone)]
pub(crate) struct Application {
    pub(crate) token: String,
    pub(crate) named: Named,
    pub(crate) source_address: String,
}

/// A caller who keeps something open.
pub(crate) struct Holder {
    pub(crate) passports: Arc<Passports>,
    pub(crate) application: Application,
    pub(crate) held: Arc<ExchangeTokenResponse>,
}

struct Cached {
    exchanged: Arc<ExchangeTokenResponse>,
    until: Instant,
}

/// The tenant and project that a request names. Refusing a malformed id is left to its service.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Named {
    tenant_id: Option<TenantId>,
    project_id: Option<ProjectId>,
}

impl Named {
    pub(crate) fn in_request(message: &DynamicMessage) -> Self {
        fn id<T: std::str::FromStr>(message: &DynamicMessage, field: &str) -> Option<T> {
            message.get_field_by_name(field)?.as_str()?.parse().ok()
        }
        Self { tenant_id: id(message, "tenant_id"), project_id: id(message, "project_id") }
    }
}

impl Application {
    fn key(&self) -> Key {
        (digest(&SHA256, self.token.as_bytes()).as_ref().to_vec(), self.named.clone())
    }
}

impl Holder {
    pub(crate) async fn withdrawal(self) -> Error {
        self.passports.withdrawal(&self.application, self.held).await
    }

    /// Like [`Self::withdrawal`], for a caller who may show newer `tokens` as its own run out.
    pub(crate) async fn withdrawal_despite(self, mut tokens: mpsc::Receiver<String>) -> Error {
        let Self { passports, mut application, mut held } = self;
        let mut pause = Duration::ZERO;
        loop {
            let renewal = async {
                sleep(pause).await;
                tokens.recv().await
            };
            application.token = tokio::select! {
                error = passports.withdrawal(&application, Arc::clone(&held)) => return error,
                Some(token) = renewal => token,
            };
            pause = RENEWAL_PAUSE;
            held = match passports.get(&application).await {
                Ok(new) if new.principal == held.principal && new.standing == held.standing => new,
                Ok(_) => {
                    return Error::forbidden("the new token has another caller or other roles");
                }
                Err(error) => return error,
            };
        }
    }
}

impl Passports {
    pub(crate) fn new(auth: Channel, revocations: Revocations) -> Self {
        let auth = PassportServiceClient::new(auth);
        Self { auth, revocations, cache: Mutex::default(), exchanges: Flights::new() }
    }

    pub(crate) async fn get(
        &self,
        application: &Application,
    ) -> Result<Arc<ExchangeTokenResponse>> {
        let key = application.key();
        if let Some(cached) = self.cached(&key) {
            return Ok(cached);
        }
        // Otherwise one caller's burst would take all of orbiter-auth's connections.
        let _lead = self.exchanges.lead_or_wait(&key).await;
        match self.cached(&key) {
            Some(cached) => Ok(cached),
            None => self.renew(application).await,
        }
    }

    fn cached(&self, key: &Key) -> Option<Arc<ExchangeTokenResponse>> {
        let cached = (self.cache.lock().get(key))
            .filter(|cached| Instant::now() < cached.until)
            .map(|cached| Arc::clone(&cached.exchanged));
        cached.filter(|cached| !self.revocations.is_stale(&cached.epochs))
    }

    /// Gets a new passport, whatever is cached.
    pub(crate) async fn renew(
        &self,
        application: &Application,
    ) -> Result<Arc<ExchangeTokenResponse>> {
        // Taken before the call, so that a slow answer cannot stretch a passport's life.
        let (now, key) = (Instant::now(), application.key());
        self.cache.lock().remove(&key);
        let Application { token, named, source_address } = application.clone();
        let request = ExchangeTokenRequest {
            token,
            tenant_id: named.tenant_id.map(String::from).unwrap_or_default(),
            project_id: named.project_id.map(String::from).unwrap_or_default(),
            source_address,
        };
        let exchanged = Arc::new(self.auth.clone().exchange_token(request).await?.into_inner());
        let reuse = Duration::from_secs(exchanged.reuse_seconds.into());
        if !reuse.is_zero() {
            let until = now + reuse.min(mesh::passport::LIFETIME);
            self.keep(key, Cached { exchanged: Arc::clone(&exchanged), until });
        }
        Ok(exchanged)
    }

    /// Trades a person's token for one that a browser may keep.
    pub(crate) async fn for_browser(
        &self,
        token: String,
        source_address: String,
    ) -> Result<String> {
        let request = OpenBrowserSessionRequest { token, source_address };
        Ok(self.auth.clone().open_browser_session(request).await?.into_inner().token)
    }

    /// Waits until the holder may no longer do all that `held` allowed. Whatever stays open for a
    /// caller ends then.
    async fn withdrawal(
        &self,
        application: &Application,
        mut held: Arc<ExchangeTokenResponse>,
    ) -> Error {
        loop {
            self.revocations.staleness(&held.epochs).await;
            // Most likely it is someone else of the same tenant whose access has changed.
            match self.get(application).await {
                Ok(renewed) if renewed.standing == held.standing => held = renewed,
                Ok(_) => return Error::forbidden("the caller's access has changed"),
                Err(error) => return error,
            }
        }
    }

    fn keep(&self, key: Key, entry: Cached) {
        let mut cache = self.cache.lock();
        if cache.len() >= CAPACITY {
            // Making room for many at once keeps this sweep rare.
            let now = Instant::now();
            let mut room = 0..CAPACITY / 4 * 3;
            cache.retain(|_, cached| now < cached.until && room.next().is_some());
        }
        cache.insert(key, entry);
    }
}
