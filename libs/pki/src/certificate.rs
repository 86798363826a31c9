//! Reading certificates.

use std::{fmt, net::IpAddr, str::FromStr};

use aws_lc_rs::digest::{SHA256, digest};
use domain::{
    Identity,
    time::{self, Time},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::{Deserialize, Serialize};
use x509_parser::{extensions::GeneralName, time::ASN1Time};

use crate::{DEV_MARK, Error, Result};

/// The SHA-256 digest of a certificate or a public key in DER.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Fingerprint(pub [u8; 32]);

/// One certificate, with what we read from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    pub(crate) der: CertificateDer<'static>,
    pub facts: Leaf,
}

/// What we read from a certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leaf {
    pub fingerprint: Fingerprint,
    pub key: Fingerprint,
    /// In hexadecimal.
    pub serial: String,
    pub identity: Option<Identity>,
    /// Its DNS names and IP addresses.
    pub hosts: Vec<String>,
    pub subject: String,
    pub issuer: String,
    pub is_authority: bool,
    pub not_before: Time,
    pub not_after: Time,
}

impl Certificate {
    /// Every certificate of a chain or a bundle. There is at least one.
    pub fn all_in(pem: &str) -> Result<Vec<Self>> {
        let read = |der: Result<CertificateDer<'static>, _>| {
            let der = der.map_err(|_| Error::BadCertificate)?;
            Ok(Self { facts: Leaf::from_der(&der)?, der })
        };
        let pem = tidy(pem);
        let all: Vec<_> =
            CertificateDer::pem_slice_iter(pem.as_bytes()).map(read).collect::<Result<_>>()?;
        if all.is_empty() { Err(Error::BadCertificate) } else { Ok(all) }
    }

    pub fn from_pem(pem: &str) -> Result<Self> {
        Self::all_in(pem)?.into_iter().next().ok_or(Error::BadCertificate)
    }

    pub fn to_pem(&self) -> String {
        encode("CERTIFICATE", &self.der)
    }

    pub fn is_root(&self) -> bool {
        self.facts.subject == self.facts.issuer
    }

    /// Whether it is an authority of dev mode's, or was signed by one.
    pub fn is_for_dev(&self) -> bool {
        self.facts.issuer.contains(DEV_MARK)
    }
}

impl Leaf {
    /// Reads the first certificate of a chain.
    pub fn from_pem(chain: &str) -> Result<Self> {
        Ok(Certificate::from_pem(chain)?.facts)
    }

    pub fn from_der(der: &[u8]) -> Result<Self> {
        let (_, certificate) =
            x509_parser::parse_x509_certificate(der).map_err(|_| Error::BadCertificate)?;
        let names = certificate.subject_alternative_name().map_err(|_| Error::BadCertificate)?;
        let names = || names.iter().flat_map(|names| &names.value.general_names);
        let time =
            |time: ASN1Time| Time::from_timestamp(time.timestamp(), 0).ok_or(Error::BadCertificate);
        Ok(Self {
            fingerprint: Fingerprint::of(der),
            key: Fingerprint::of(certificate.public_key().raw),
            serial: format!("{:x}", certificate.serial),
            identity: names().find_map(identity),
            hosts: names().filter_map(host).collect(),
            subject: certificate.subject().to_string(),
            issuer: certificate.issuer().to_string(),
            is_authority: certificate.is_ca(),
            not_before: time(certificate.validity.not_before)?,
            not_after: time(certificate.validity.not_after)?,
        })
    }

    /// Its SPIFFE id, or else the names in it.
    pub fn holder(&self) -> String {
        match &self.identity {
            Some(identity) => identity.to_string(),
            None if self.hosts.is_empty() => self.subject.clone(),
            None => self.hosts.join(","),
        }
    }

    /// The same for every certificate that binds this key to this holder, whoever signed it.
    pub fn binding(&self) -> Fingerprint {
        Fingerprint::of_binding(self.key, &self.holder())
    }

    /// When 70% of the lifetime has passed, which leaves the rest for retries.
    pub fn renew_at(&self) -> Time {
        self.not_before + (self.not_after - self.not_before) / 10 * 7
    }

    /// A certificate is good through the whole of its last second.
    pub fn has_expired(&self) -> bool {
        time::now().timestamp() > self.not_after.timestamp()
    }
}

fn identity(name: &GeneralName<'_>) -> Option<Identity> {
    let GeneralName::URI(uri) = name else { return None };
    Identity::from_uri(uri)
}

fn host(name: &GeneralName<'_>) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            Some(v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?.to_string())
        }
        _ => None,
    }
}

/// PEM without what editors and pasting add: a byte-order mark, indents and carriage returns.
pub(crate) fn tidy(pem: &str) -> String {
    let lines = pem.split(['\n', '\r', '\u{feff}']).map(str::trim).filter(|line| !line.is_empty());
    lines.flat_map(|line| [line, "\n"]).collect()
}

pub(crate) fn encode(label: &str, der: &[u8]) -> String {
    let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(label, der), unix)
}

impl Fingerprint {
    pub fn of(bytes: &[u8]) -> Self {
        let mut fingerprint = [0; 32];
        fingerprint.copy_from_slice(digest(&SHA256, bytes).as_ref());
        Self(fingerprint)
    }

    pub fn of_binding(key: Self, holder: &str) -> Self {
        Self::of(format!("{key} {holder}").as_bytes())
    }
}

impl FromStr for Fingerprint {
    type Err = &'static str;

    /// Also as `openssl x509 -fingerprint -sha256` writes it.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text.trim().replace(':', ""), &mut bytes)
            .map_err(|_| "must be a SHA-256 fingerprint of 64 hexadecimal digits")?;
        Ok(Self(bytes))
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Fingerprint> for String {
    fn from(fingerprint: Fingerprint) -> Self {
        hex::encode(fingerprint.0)
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from(*self))
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
