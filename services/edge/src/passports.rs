//! Trades callers' tokens for passports, and keeps each for as long as orbiter-auth allows.

use std::{collections::HashMap, sync::Arc, time::Duration};

use aws_lc_rs::digest::{SHA256, digest};
use domain::{ProjectId, Result, TenantId};
use mesh::Channel;
use parking_lot::Mutex;
use prost_reflect::DynamicMessage;
use proto::auth::v1::{
    ExchangeTokenRequest, ExchangeTokenResponse, passport_service_client::PassportServiceClient,
};
use tokio::time::Instant;

const CAPACITY: usize = 20_000;

pub(crate) struct Passports {
    auth: PassportServiceClient<Channel>,
    /// By the token's digest, so that no token stays in memory.
    cache: Mutex<HashMap<(Vec<u8>, Named), Cached>>,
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

impl Passports {
    pub(crate) fn new(auth: Channel) -> Self {
        Self { auth: PassportServiceClient::new(auth), cache: Mutex::default() }
    }

    pub(crate) async fn get(
        &self,
        token: &str,
        named: Named,
    ) -> Result<Arc<ExchangeTokenResponse>> {
        // Taken before the call, so that a slow answer cannot stretch a passport's life.
        let now = Instant::now();
        let key = (digest(&SHA256, token.as_bytes()).as_ref().to_vec(), named.clone());
        if let Some(cached) = self.cache.lock().get(&key).filter(|cached| now < cached.until) {
            return Ok(Arc::clone(&cached.exchanged));
        }

        let request = ExchangeTokenRequest {
            token: token.to_owned(),
            tenant_id: named.tenant_id.map(String::from).unwrap_or_default(),
            project_id: named.project_id.map(String::from).unwrap_or_default(),
        };
        let exchanged = Arc::new(self.auth.clone().exchange_token(request).await?.into_inner());
        let reuse = Duration::from_secs(exchanged.reuse_seconds.into());
        if !reuse.is_zero() {
            let until = now + reuse.min(mesh::passport::LIFETIME);
            self.keep(key, Cached { exchanged: Arc::clone(&exchanged), until });
        }
        Ok(exchanged)
    }

    fn keep(&self, key: (Vec<u8>, Named), entry: Cached) {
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
