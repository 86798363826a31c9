//! Whom to trust, as it changes while a process runs.

use std::{collections::HashSet, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use rustls::RootCertStore;
use tokio::sync::watch;

use crate::{Certificate, Error, Fingerprint, Leaf, Result};

/// The authorities to trust, and the certificates of theirs that were revoked. Clones share both.
#[derive(Clone, Debug)]
pub struct Roots {
    bundle: Arc<ArcSwap<Bundle>>,
    /// Also marked when the bundle changes, so that a connection has one thing to watch.
    revoked: watch::Sender<HashSet<Fingerprint>>,
    pub(crate) grace: Duration,
}

#[derive(Debug)]
pub(crate) struct Bundle {
    /// The one that new certificates are issued under comes first.
    roots: Vec<Certificate>,
    pub(crate) store: Arc<RootCertStore>,
    /// The name of each root that has left.
    pub(crate) departed: Vec<String>,
}

impl Roots {
    pub fn from_pem(pem: &str) -> Result<Self> {
        let bundle = Arc::new(ArcSwap::from_pointee(Bundle::new(pem)?));
        Ok(Self { bundle, revoked: watch::Sender::default(), grace: Duration::ZERO })
    }

    /// Other authorities, under the same revocations.
    pub fn beside(&self, pem: &str) -> Result<Self> {
        Ok(Self { revoked: self.revoked.clone(), ..Self::from_pem(pem)? })
    }

    /// For a listener that renews certificates. Its handshake lets through a client whose
    /// certificate expired no more than `grace` ago.
    #[must_use]
    pub fn forgiving(&self, grace: Duration) -> Self {
        Self { grace, ..self.clone() }
    }

    /// Trusts these authorities from now on. On failure the old ones stay.
    pub fn replace(&self, pem: &str) -> Result<()> {
        let (old, mut new) = (self.bundle(), Bundle::new(pem)?);
        if new.roots != old.roots {
            let left = old.roots.iter().filter(|root| !new.roots.contains(root));
            let names = old.departed.iter().chain(left.map(|root| &root.facts.subject));
            new.departed = names.cloned().collect();
            self.bundle.store(Arc::new(new));
            self.revoked.send_modify(|_| {});
        }
        Ok(())
    }

    /// Refuses exactly these from now on, and ends the connections that rest on them. Each is the
    /// fingerprint of a certificate, or a [binding](Leaf::binding).
    pub fn revoke(&self, certificates: HashSet<Fingerprint>) {
        self.revoked
            .send_if_modified(|revoked| std::mem::replace(revoked, certificates) != *revoked);
    }

    pub fn has_revoked(&self, leaf: &Leaf) -> bool {
        let revoked = self.revoked.borrow();
        revoked.contains(&leaf.fingerprint) || revoked.contains(&leaf.binding())
    }

    /// Resolves at the first change after this call.
    pub fn changed(&self) -> impl Future<Output = ()> + Send + use<> {
        let (mut changes, open) = (self.revoked.subscribe(), self.clone());
        async move {
            let _ = changes.changed().await;
            drop(open);
        }
    }

    pub fn to_pem(&self) -> String {
        self.bundle().roots.iter().map(Certificate::to_pem).collect()
    }

    /// Whether a chain leads to one of these roots, or did until its leaf expired.
    pub fn vouch_for(&self, chain: &str) -> Result<()> {
        let chain: Vec<_> = Certificate::all_in(chain)?.into_iter().map(|it| it.der).collect();
        self.forgiving(Duration::MAX).verify_for_any_use(&chain).map_err(Error::Untrusted)
    }

    /// Whether a chain with these signers is or was under one of the roots, yet not under the first.
    pub(crate) fn has_superseded(&self, issuers: &[String]) -> bool {
        let bundle = self.bundle();
        let mut names = bundle.roots.iter().map(|root| &root.facts.subject).chain(&bundle.departed);
        names.position(|name| issuers.contains(name)).is_some_and(|place| place > 0)
    }

    pub(crate) fn is_revoked(&self, der: &[u8]) -> bool {
        Leaf::from_der(der).is_ok_and(|leaf| self.has_revoked(&leaf))
    }

    pub(crate) fn bundle(&self) -> Arc<Bundle> {
        self.bundle.load_full()
    }
}

impl Bundle {
    fn new(pem: &str) -> Result<Self> {
        let (mut roots, mut store) = (Vec::new(), RootCertStore::empty());
        for root in Certificate::all_in(pem)? {
            if !roots.contains(&root) {
                store.add(root.der.clone())?;
                roots.push(root);
            }
        }
        Ok(Self { roots, store: store.into(), departed: Vec::new() })
    }
}
