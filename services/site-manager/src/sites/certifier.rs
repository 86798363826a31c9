//! Gets certificates from the configured issuer, checks them and records them.

use std::{convert::Infallible, sync::Arc, time::Duration};

use domain::{Error, Result, Service};
use mesh::{keeper::Renewed, retry::Policy};
use pki::{Credentials, Leaf, Profile, Roots, SigningRequest};
use proto::site::v1::CertificateKind;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::{sleep, timeout};

use crate::{
    ca::Ca,
    drivers::{Issuer, KeyKind},
    store::{
        inventory::{Entry, Lineage},
        lineages,
    },
};

/// How often an outside issuer is asked for its roots.
const ROOTS_REFRESH: Duration = Duration::from_secs(30);

pub(crate) struct Certifier {
    issuer: Arc<dyn Issuer>,
    ca: Arc<Ca>,
    /// The issuer's, as last heard.
    pub(crate) roots: Roots,
}

pub(crate) struct Order<'a> {
    pub profile: Profile,
    /// Without one, a key of `key_kind` is made.
    pub request: Option<&'a SigningRequest>,
    pub key_kind: KeyKind,
    pub lifetime: Duration,
    pub requested_by: &'a str,
    pub standing: Standing,
}

/// Where a new certificate belongs in the inventory.
pub(crate) enum Standing {
    /// It begins a lineage, and is kept for a repeat of the request.
    First(Lineage),
    Renewal(Lineage),
    Alone(CertificateKind),
}

pub(crate) struct Granted {
    pub chain: String,
    pub key: Option<SecretString>,
    pub roots: String,
}

impl Certifier {
    /// Waits for the issuer, since no site can be served without it.
    pub(crate) async fn start(
        issuer: Arc<dyn Issuer>,
        ca: Arc<Ca>,
        mesh: &Roots,
    ) -> anyhow::Result<Self> {
        let roots = mesh.beside(&insist(|| issuer.roots()).await?)?;
        Ok(Self { issuer, ca, roots })
    }

    pub(crate) async fn certify(&self, order: Order<'_>) -> Result<Granted> {
        let Order { profile, request, key_kind, lifetime, requested_by, standing } = order;
        let roots = self.fetch_roots().await.map_err(failed("Error getting CA, check logs"))?;
        let issued = async {
            let (chain, key) = match request {
                Some(request) => (self.issuer.sign(request, &profile, lifetime).await?, None),
                None => {
                    let (chain, key) = self.issuer.generate(key_kind, &profile, lifetime).await?;
                    (chain, Some(key))
                }
            };
            let leaf =
                self.inspect(&chain, key.as_ref(), request, &profile).map_err(Error::internal)?;
            Ok((chain, key, leaf))
        };
        let (chain, key, leaf) = issued.await.map_err(failed("Error getting creds, check logs"))?;

        let (lineage, kept) = match standing {
            Standing::First(lineage) => (lineage, Some(&*chain)),
            Standing::Renewal(lineage) => (lineage, None),
            Standing::Alone(kind) => (Lineage::of(&leaf, kind)?, None),
        };
        let is_outside = self.issuer.is_outside();
        self.ca
            .record(Entry { lineage: &lineage, leaf: &leaf, chain: kept, is_outside, requested_by })
            .await?;
        Ok(Granted { chain, key, roots })
    }

    /// For the sites' listener. RSA, because TLS 1.2 is offered with nothing else.
    pub(crate) async fn certify_listener(&self, hosts: &[String]) -> Result<Renewed> {
        let order = Order {
            profile: Profile::Server(hosts.to_vec()),
            request: None,
            key_kind: KeyKind::Rsa,
            lifetime: self.ca.lifetimes.server,
            requested_by: &domain::Identity::Service(Service::SiteManager).to_string(),
            standing: Standing::Alone(CertificateKind::SiteServer),
        };
        let Granted { chain, key, .. } = self.certify(order).await?;
        Ok(Renewed { chain, key: key.map(|key| key.expose_secret().to_owned()) })
    }

    pub(crate) async fn first_listener_certificate(
        &self,
        hosts: &[String],
    ) -> anyhow::Result<Credentials> {
        let Renewed { chain, key } = insist(|| self.certify_listener(hosts)).await?;
        Ok(Credentials::from_pem(&chain, &key.unwrap_or_default())?)
    }

    pub(crate) async fn fetch_roots(&self) -> Result<String> {
        self.roots.replace(&self.issuer.roots().await?).map_err(Error::internal)?;
        Ok(self.roots.to_pem())
    }

    pub(crate) async fn follow_roots(self: Arc<Self>) -> Infallible {
        loop {
            // Also marked by the internal CA's changes.
            let changed = self.roots.changed();
            if let Err(error) = self.fetch_roots().await {
                tracing::warn!(error = domain::chain(&error), "cannot read the issuer's roots");
            }
            let _ = timeout(ROOTS_REFRESH, changed).await;
        }
    }

    pub(crate) async fn pass_on_revocations(&self) -> Result<()> {
        let db = self.ca.db.pool();
        if !self.issuer.is_outside() {
            return Ok(());
        }
        for (certificate_id, serial) in lineages::untold(db).await? {
            match self.issuer.revoke(&serial).await {
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => tracing::warn!(
                    serial,
                    error = domain::chain(&error),
                    "the issuer did not revoke a certificate"
                ),
                Ok(()) => {}
            }
            lineages::mark_told(db, &certificate_id).await?;
        }
        Ok(())
    }

    /// An outside issuer that is set up wrongly must not arm a site.
    fn inspect(
        &self,
        chain: &str,
        key: Option<&SecretString>,
        request: Option<&SigningRequest>,
        profile: &Profile,
    ) -> anyhow::Result<Leaf> {
        let leaf = Leaf::from_pem(chain)?;
        self.roots.vouch_for(chain)?;
        if let Some(key) = key {
            Credentials::from_pem(chain, key.expose_secret())?;
        }
        anyhow::ensure!(
            request.is_none_or(|request| request.key() == leaf.key),
            "the issuer certified another key"
        );
        anyhow::ensure!(!leaf.is_authority, "the issuer made an authority");
        anyhow::ensure!(
            leaf.identity.is_none() || leaf.identity.as_ref() == profile.identity(),
            "the issuer wrote another identity"
        );
        Ok(leaf)
    }
}

/// Only a fault in the request itself is the caller's to hear of.
fn failed(message: &'static str) -> impl Fn(Error) -> Error {
    move |error| match error.code {
        domain::Code::InvalidArgument => error,
        _ => Error::unavailable(message).caused_by(error),
    }
}

async fn insist<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    let mut failures = 0;
    loop {
        match attempt().await {
            Err(error) if error.is_transient() => {
                tracing::warn!(error = domain::chain(&error), "waiting for the issuer");
                failures += 1;
                sleep(Policy::FIRST_CERTIFICATE.backoff(failures)).await;
            }
            settled => return settled,
        }
    }
}
