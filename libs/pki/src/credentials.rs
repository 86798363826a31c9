use std::sync::Arc;

use arc_swap::ArcSwap;
use domain::{Identity, time::Time};
use rustls::{
    RootCertStore, SignatureScheme,
    client::ResolvesClientCert,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use x509_parser::extensions::GeneralName;

use crate::{Error, Result, authority::CLOCK_SKEW, tls::provider};

/// The authorities to trust.
#[derive(Clone, Debug)]
pub struct Roots(pub(crate) Arc<RootCertStore>);

impl Roots {
    pub fn from_pem(pem: &str) -> Result<Self> {
        let mut store = RootCertStore::empty();
        for certificate in certificates(pem)? {
            store.add(certificate)?;
        }
        Ok(Self(Arc::new(store)))
    }
}

/// A certificate chain and its key. Clones share it, and all see a renewal at their next handshake.
#[derive(Clone, Debug)]
pub struct Credentials(Arc<ArcSwap<CertifiedKey>>);

impl Credentials {
    pub fn from_pem(chain: &str, key: &str) -> Result<Self> {
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| Error::BadKey)?;
        let certified = CertifiedKey::from_der(certificates(chain)?, key, &provider())?;
        Ok(Self(Arc::new(ArcSwap::from_pointee(certified))))
    }

    /// Swaps in a new chain for the same key. On failure the old one stays.
    pub fn renew(&self, chain: &str) -> Result<()> {
        let renewed = CertifiedKey::new(certificates(chain)?, Arc::clone(&self.0.load().key));
        renewed.keys_match()?;
        self.0.store(Arc::new(renewed));
        Ok(())
    }

    pub fn leaf(&self) -> Result<Leaf> {
        Leaf::from_der(self.0.load().end_entity_cert()?)
    }
}

impl ResolvesServerCert for Credentials {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.load_full())
    }
}

impl ResolvesClientCert for Credentials {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.0.load_full())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

/// What we read from a certificate.
#[derive(Clone, Debug)]
pub struct Leaf {
    pub identity: Option<Identity>,
    /// In hexadecimal.
    pub serial: String,
    pub not_before: Time,
    pub not_after: Time,
}

impl Leaf {
    /// Reads the first certificate of a chain.
    pub fn from_pem(chain: &str) -> Result<Self> {
        Self::from_der(certificates(chain)?.first().ok_or(Error::BadCertificate)?)
    }

    pub(crate) fn from_der(der: &[u8]) -> Result<Self> {
        let (_, certificate) =
            x509_parser::parse_x509_certificate(der).map_err(|_| Error::BadCertificate)?;
        let names = certificate.subject_alternative_name().map_err(|_| Error::BadCertificate)?;
        let identity =
            names.iter().flat_map(|names| &names.value.general_names).find_map(|name| match name {
                GeneralName::URI(uri) => Identity::from_uri(uri),
                _ => None,
            });
        let time = |time: x509_parser::time::ASN1Time| {
            Time::from_timestamp(time.timestamp(), 0).ok_or(Error::BadCertificate)
        };
        Ok(Self {
            identity,
            serial: format!("{:x}", certificate.serial),
            not_before: time(certificate.validity.not_before)?,
            not_after: time(certificate.validity.not_after)?,
        })
    }

    /// When 70% of the lifetime has passed, which leaves the rest for retries.
    pub fn renew_at(&self) -> Time {
        let issued = (self.not_before + CLOCK_SKEW).min(self.not_after);
        issued + (self.not_after - issued) / 10 * 7
    }
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let read: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    read.ok().filter(|certificates| !certificates.is_empty()).ok_or(Error::BadCertificate)
}
