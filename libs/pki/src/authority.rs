use std::time::Duration;

use domain::Identity;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SanType,
};
use time::OffsetDateTime;

use crate::{Key, Result, key::read_request};

/// Certificates start this much in the past, for peers whose clock is behind.
pub(crate) const CLOCK_SKEW: Duration = Duration::from_secs(300);

/// The intermediate CA that signs every leaf.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: String,
}

/// What a certificate is for.
#[derive(Clone, Debug)]
pub enum Profile {
    /// A member of the mesh. Only a service may also act as a server.
    Member(Identity),
    /// A server that outside clients reach by these names or addresses. It has no mesh identity.
    Server(Vec<String>),
}

impl Authority {
    pub fn from_pem(certificate: &str, key: &str) -> Result<Self> {
        let issuer = Issuer::from_ca_cert_pem(certificate, Key::from_pem(key)?.0)?;
        Ok(Self { issuer, certificate: certificate.to_owned() })
    }

    /// Returns the chain in PEM, the leaf first. Of the request, only the public key is used.
    pub fn issue(&self, request: &str, profile: &Profile, lifetime: Duration) -> Result<String> {
        let public_key = read_request(request)?.public_key;
        let leaf = leaf_params(profile, lifetime)?.signed_by(&public_key, &self.issuer)?;
        Ok(leaf.pem() + &self.certificate)
    }
}

fn leaf_params(profile: &Profile, lifetime: Duration) -> Result<CertificateParams> {
    use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};

    let (common_name, hosts, usages) = match profile {
        Profile::Member(Identity::Service(service)) => {
            (service.to_string(), vec![service.dns_name()], vec![ServerAuth, ClientAuth])
        }
        Profile::Member(Identity::Node(id)) => (id.to_string(), vec![], vec![ClientAuth]),
        Profile::Member(Identity::Portal) => ("portal".to_owned(), vec![], vec![ClientAuth]),
        Profile::Server(hosts) => ("gpuaas server".to_owned(), hosts.clone(), vec![ServerAuth]),
    };
    let mut params = params(&common_name, hosts, lifetime)?;
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = usages;
    if let Profile::Member(identity) = profile {
        params.subject_alt_names.push(SanType::URI(identity.to_string().try_into()?));
    }
    Ok(params)
}

/// `depth` is how many further authorities may stand below this one.
pub(crate) fn ca_params(name: &str, depth: u8, lifetime: Duration) -> Result<CertificateParams> {
    let mut params = params(name, vec![], lifetime)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(depth));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
}

fn params(common_name: &str, hosts: Vec<String>, lifetime: Duration) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    // rcgen would derive the serial from the key, which a renewal keeps.
    params.serial_number = Some(uuid::Uuid::now_v7().as_bytes().to_vec().into());
    params.use_authority_key_identifier_extension = true;
    let now = OffsetDateTime::now_utc();
    params.not_before = now - CLOCK_SKEW;
    params.not_after = now.saturating_add(lifetime.try_into().unwrap_or(time::Duration::MAX));
    Ok(params)
}
