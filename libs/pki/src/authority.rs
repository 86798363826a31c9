//! The intermediate CA, and what each kind of certificate says.

use std::time::Duration;

use domain::Identity;
use rcgen::{
    CertificateParams, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth},
    IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SanType,
};
use time::OffsetDateTime;

use crate::{Certificate, Error, Key, Leaf, Result, SigningRequest};

/// Certificates start up to this much in the past, for peers whose clock is behind.
const CLOCK_SKEW: Duration = Duration::from_mins(5);

/// Signs every leaf.
pub struct Authority {
    signer: Signer,
    /// From its own certificate upwards, without the root.
    chain: String,
}

/// What a certificate is for.
#[derive(Clone, Debug)]
pub enum Profile {
    /// A member of the mesh. Only a service may also act as a server.
    Member(Identity),
    /// A client that is also known by a DNS name, for those who read no SPIFFE id.
    NamedClient(Option<Identity>, String),
    /// A server that outside clients reach by these names or addresses. It has no mesh identity.
    Server(Vec<String>),
}

/// A certificate together with the key that signs under it.
pub(crate) struct Signer {
    issuer: Issuer<'static, KeyPair>,
    pub(crate) certificate: Certificate,
}

impl Authority {
    pub fn from_pem(chain: &str, key: &str) -> Result<Self> {
        let own = Certificate::from_pem(chain)?;
        let below_root = Certificate::all_in(chain)?.into_iter().filter(|it| !it.is_root());
        let chain = below_root.map(|certificate| certificate.to_pem()).collect();
        Ok(Self { signer: Signer::new(own, Key::from_pem(key)?)?, chain })
    }

    pub fn facts(&self) -> &Leaf {
        &self.signer.certificate.facts
    }

    /// Returns the chain in PEM, the leaf first. Of the request, only the public key is used.
    pub fn issue(&self, request: &str, profile: &Profile, lifetime: Duration) -> Result<String> {
        self.sign(&SigningRequest::from_pem(request)?, profile, lifetime)
    }

    pub fn sign(
        &self,
        request: &SigningRequest,
        profile: &Profile,
        lifetime: Duration,
    ) -> Result<String> {
        Ok(self.signer.sign(profile.params(lifetime)?, &request.public_key)? + &self.chain)
    }
}

impl Signer {
    pub(crate) fn new(certificate: Certificate, key: Key) -> Result<Self> {
        if certificate.facts.key != key.fingerprint() {
            return Err(Error::WrongKey);
        }
        Ok(Self { issuer: Issuer::from_ca_cert_der(&certificate.der, key.0)?, certificate })
    }

    /// Nothing outlasts its signer, so that a certificate's own dates tell when to renew it.
    pub(crate) fn sign(
        &self,
        mut params: CertificateParams,
        key: &impl PublicKeyData,
    ) -> Result<String> {
        let own = &self.certificate.facts;
        if own.has_expired() {
            return Err(Error::AuthorityExpired(own.not_after));
        }
        let end = OffsetDateTime::from_unix_timestamp(own.not_after.timestamp());
        params.not_after = params.not_after.min(end.map_err(|_| Error::BadCertificate)?);
        Ok(params.signed_by(key, &self.issuer)?.pem())
    }

    pub(crate) fn key(&self) -> &KeyPair {
        self.issuer.key()
    }
}

impl Profile {
    pub fn identity(&self) -> Option<&Identity> {
        match self {
            Self::Member(identity) => Some(identity),
            Self::NamedClient(identity, _) => identity.as_ref(),
            Self::Server(_) => None,
        }
    }

    /// Its DNS names and IP addresses.
    pub fn hosts(&self) -> Vec<String> {
        match self {
            Self::Member(Identity::Service(service)) => vec![service.dns_name()],
            Self::Member(_) => vec![],
            Self::NamedClient(_, name) => vec![name.clone()],
            Self::Server(hosts) => hosts.clone(),
        }
    }

    fn params(&self, lifetime: Duration) -> Result<CertificateParams> {
        let mut params = params(&self.common_name(), lifetime);
        params.subject_alt_names = CertificateParams::new(self.hosts())?.subject_alt_names;
        if let Some(identity) = self.identity() {
            params.subject_alt_names.push(SanType::URI(identity.to_string().try_into()?));
        }
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = match self {
            Self::Member(Identity::Service(_)) => vec![ServerAuth, ClientAuth],
            Self::Member(_) | Self::NamedClient(..) => vec![ClientAuth],
            Self::Server(_) => vec![ServerAuth],
        };
        Ok(params)
    }

    pub fn common_name(&self) -> String {
        match self {
            Self::Member(Identity::Service(service)) => service.to_string(),
            Self::Member(Identity::Node(id)) => id.to_string(),
            Self::Member(Identity::Cluster(id)) => id.to_string(),
            Self::Member(Identity::Site(_)) => "client".to_owned(),
            Self::Member(Identity::Client(name)) => name.to_string(),
            Self::Member(Identity::Portal) => "portal".to_owned(),
            Self::NamedClient(_, name) => name.clone(),
            Self::Server(hosts) => hosts.first().cloned().unwrap_or_default(),
        }
    }
}

pub(crate) fn params(common_name: &str, lifetime: Duration) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    // rcgen would derive the serial from the key, which a renewal keeps.
    params.serial_number = Some(uuid::Uuid::now_v7().as_bytes().to_vec().into());
    params.use_authority_key_identifier_extension = true;
    let now = OffsetDateTime::now_utc();
    params.not_before = now - CLOCK_SKEW.min(lifetime / 20);
    params.not_after = now.saturating_add(lifetime.try_into().unwrap_or(time::Duration::MAX));
    params
}
