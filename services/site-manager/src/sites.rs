//! A site's life: what its administrators do, what it does itself, and what happens unasked.

mod admin;
mod attempts;
mod certifier;
mod joining;
mod membership;
mod sweep;

use std::{
    hash::{BuildHasher, RandomState},
    net::IpAddr,
    num::NonZeroU32,
    sync::Arc,
};

use domain::{Code, Error, Result, SiteId};
use mesh::{
    Peer,
    audit::{BEGUN, Trail},
};
use pki::Profile;
use proto::auth::v1::AuditKind;
use store::{Database, Sealer};
use tokio::sync::{Mutex, MutexGuard};

use self::attempts::Attempts;
pub(crate) use self::{
    admin::NewSite,
    certifier::{Certifier, Granted, Order, Standing},
};
use crate::{
    Config,
    ca::Ca,
    config,
    drivers::KeyKind,
    model::{Site, Status},
    store::{SiteStore, Stored},
};

/// No site that renews on time comes near this many renewals in a minute.
const RENEWALS: NonZeroU32 = NonZeroU32::new(30).unwrap();

pub(crate) struct Sites {
    store: Box<dyn SiteStore>,
    pub(crate) ca: Arc<Ca>,
    pub(crate) certifier: Arc<Certifier>,
    pub(crate) settings: config::Sites,
    pub(crate) compatibility: config::Compatibility,
    pub(crate) trail: Trail,
    /// By address and site. Guesses at a site that does not exist share one count.
    failures: Attempts<(IpAddr, Option<SiteId>)>,
    /// By holder.
    pub(crate) renewals: Attempts<String>,
    turns: Box<[Mutex<()>]>,
    hasher: RandomState,
}

impl Sites {
    pub(crate) fn new(
        config: &Config,
        store: Box<dyn SiteStore>,
        ca: Arc<Ca>,
        certifier: Arc<Certifier>,
        trail: Trail,
    ) -> Self {
        Self {
            store,
            ca,
            certifier,
            settings: config.sites.clone(),
            compatibility: config.compatibility.clone(),
            trail,
            failures: Attempts::new("failed attempts", config.sites.failed_attempts),
            renewals: Attempts::new("renewals", RENEWALS),
            turns: (0..256).map(|_| Mutex::default()).collect(),
            hasher: RandomState::new(),
        }
    }

    /// Queues this replica's requests about one site, so that rivals waste no certificate. Between
    /// replicas, the store's version decides.
    pub(crate) async fn turn(&self, id: &SiteId) -> MutexGuard<'_, ()> {
        self.turns[self.hasher.hash_one(id) as usize % self.turns.len()].lock().await
    }

    /// Stores the audit entry before `work` runs, as the guard does for a call over gRPC.
    pub(crate) async fn audited<T>(
        &self,
        (kind, action): (AuditKind, &str),
        peer: &Peer,
        target: (&str, &str),
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut entry = self.trail.entry_of(peer, kind, action);
        entry.target.insert(target.0.to_owned(), target.1.to_owned());
        self.trail.commit(BEGUN, &entry).await?;
        let outcome = work.await;
        if let Err(error) = &outcome {
            entry.result = error.code.to_string();
        }
        self.trail.note(&entry);
        outcome
    }

    /// Starts over while another replica gets there first.
    async fn change(
        &self,
        id: &SiteId,
        change: impl Fn(&Site, &mut Status) -> Result<()>,
    ) -> Result<Site> {
        let attempt = || async {
            let read = self.find(id).await?;
            let mut status = read.site.status.clone();
            change(&read.site, &mut status)?;
            if status != read.site.status {
                self.store.update(&read, &status).await?;
            }
            Ok(Site { status, ..read.site })
        };
        Ok(store::retry(attempt).await?)
    }

    async fn find(&self, id: &SiteId) -> Result<Stored> {
        self.store.get(id).await?.ok_or_else(unknown_site)
    }

    /// What a site's certificate says.
    fn profile(&self, site: &Site) -> (Profile, KeyKind) {
        if self.compatibility.enabled {
            let name = format!("{}.client.{}", site.id, self.compatibility.base_domain);
            (Profile::NamedClient(Some(site.identity()), name), KeyKind::Rsa)
        } else {
            (Profile::Member(site.identity()), KeyKind::Elliptic)
        }
    }

    /// Whether [`Self::profile`] gives this DNS name to a site, or would in the compatibility mode.
    pub(crate) async fn is_a_sites_name(&self, host: &str) -> Result<bool> {
        let suffix = format!(".client.{}", self.compatibility.base_domain).to_ascii_lowercase();
        match host.strip_suffix(&suffix).and_then(|uuid| uuid.parse().ok()) {
            Some(id) => Ok(self.store.get(&id).await?.is_some()),
            None => Ok(false),
        }
    }

    fn sealer(&self) -> &Sealer {
        self.ca.db.sealer()
    }
}

fn unknown_site() -> Error {
    Error::new(Code::NotFound, "site UUID not found")
}
