use std::{fmt, sync::Arc};

use domain::time;
use rustls::{
    SignatureScheme,
    client::ResolvesClientCert,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio::sync::watch;

use crate::{Certificate, Error, Key, Leaf, Result, Roots, key::read_key, tls::provider};

/// A certificate chain and its key. Clones share it, and all see a renewal at their next handshake.
#[derive(Clone)]
pub struct Credentials(watch::Sender<Arc<Held>>);

struct Held {
    certified: Arc<CertifiedKey>,
    leaf: Leaf,
    /// Who signed each certificate of the chain.
    issuers: Vec<String>,
    key: String,
}

impl Credentials {
    pub fn from_pem(chain: &str, key: &str) -> Result<Self> {
        Ok(Self(watch::Sender::new(Held::new(chain, key)?)))
    }

    /// Swaps in a new chain for the same key. On failure the old one stays.
    pub fn renew(&self, chain: &str) -> Result<()> {
        self.replace(chain, &self.held().key)
    }

    /// Swaps in a new chain and key. On failure the old ones stay.
    pub fn replace(&self, chain: &str, key: &str) -> Result<()> {
        self.0.send_replace(Held::new(chain, key)?);
        Ok(())
    }

    /// Resolves at the first swap after this call.
    pub fn swapped(&self) -> impl Future<Output = ()> + Send + use<> {
        let (mut swaps, open) = (self.0.subscribe(), self.clone());
        async move {
            let _ = swaps.changed().await;
            drop(open);
        }
    }

    pub fn leaf(&self) -> Leaf {
        self.held().leaf.clone()
    }

    pub fn chain(&self) -> String {
        let pem = |der| crate::certificate::encode("CERTIFICATE", der);
        self.held().certified.cert.iter().map(|der| pem(der)).collect()
    }

    pub fn key_pem(&self) -> String {
        self.held().key.clone()
    }

    /// For a renewal that keeps the key.
    pub fn signing_request(&self) -> Result<String> {
        Key::from_pem(&self.held().key)?.signing_request()
    }

    /// Whether most of its life is over, it was revoked, or a newer root has taken its root's place.
    pub fn is_due(&self, roots: &Roots) -> bool {
        let Held { leaf, issuers, .. } = &*self.held();
        leaf.renew_at() <= time::now() || roots.has_revoked(leaf) || roots.has_superseded(issuers)
    }

    fn held(&self) -> Arc<Held> {
        Arc::clone(&self.0.borrow())
    }
}

impl Held {
    fn new(chain: &str, key: &str) -> Result<Arc<Self>> {
        let chain = Certificate::all_in(chain)?;
        let leaf = chain.first().ok_or(Error::BadCertificate)?.facts.clone();
        let (ders, issuers) = chain.into_iter().map(|it| (it.der, it.facts.issuer)).unzip();
        let certified = match CertifiedKey::from_der(ders, read_key(key)?, &provider()) {
            Err(rustls::Error::InconsistentKeys(_)) => return Err(Error::WrongKey),
            other => other?.into(),
        };
        Ok(Arc::new(Self { certified, leaf, issuers, key: key.to_owned() }))
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Credentials").field(&self.held().leaf).finish()
    }
}

impl ResolvesServerCert for Credentials {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(Arc::clone(&self.held().certified))
    }
}

impl ResolvesClientCert for Credentials {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(Arc::clone(&self.held().certified))
    }

    fn has_certs(&self) -> bool {
        true
    }
}
