use rcgen::{CertificateParams, KeyPair, PublicKeyData, SubjectPublicKeyInfo};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use x509_parser::{certification_request::X509CertificationRequest, prelude::FromDer};

use crate::{
    Error, Fingerprint, Result,
    certificate::{encode, tidy},
};

/// A private key.
pub struct Key(pub(crate) KeyPair);

/// A request whose signature holds. Only its public key is ever used.
#[derive(Clone, Debug)]
pub struct SigningRequest {
    pub(crate) public_key: SubjectPublicKeyInfo,
    der: Vec<u8>,
}

impl Key {
    /// ECDSA on P-256. The library would choose P-384, whose handshakes cost several times as much.
    pub fn generate() -> Result<Self> {
        Ok(Self(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?))
    }

    /// For those who insist on RSA. It can take a second, so keep it off the async threads.
    pub fn generate_rsa() -> Result<Self> {
        Ok(Self(KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, rcgen::RsaKeySize::_2048)?))
    }

    /// From PKCS#8, PKCS#1 or SEC1.
    pub fn from_pem(pem: &str) -> Result<Self> {
        KeyPair::try_from(&read_key(pem)?).map(Self).map_err(|_| Error::BadKey)
    }

    /// In PKCS#8, or in the form that it was read from.
    pub fn to_pem(&self) -> String {
        let der = self.0.serialized_der();
        match PrivateKeyDer::try_from(der) {
            Ok(PrivateKeyDer::Pkcs1(_)) => encode("RSA PRIVATE KEY", der),
            Ok(PrivateKeyDer::Sec1(_)) => encode("EC PRIVATE KEY", der),
            _ => encode("PRIVATE KEY", der),
        }
    }

    /// A key from [`Self::generate_rsa`] in PKCS#1, for programs that read nothing else.
    pub fn to_pkcs1_pem(&self) -> Result<String> {
        let wrapped = pkcs8::PrivateKeyInfoRef::try_from(self.0.serialized_der()).ok();
        let wrapped = wrapped.filter(|_| self.0.algorithm() == &rcgen::PKCS_RSA_SHA256);
        Ok(encode("RSA PRIVATE KEY", wrapped.ok_or(Error::BadKey)?.private_key.as_bytes()))
    }

    /// That of its public half.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.0.subject_public_key_info())
    }

    /// A request in PEM. It asks for nothing, since the authority decides what a certificate says.
    pub fn signing_request(&self) -> Result<String> {
        Ok(CertificateParams::default().serialize_request(&self.0)?.pem()?)
    }
}

impl SigningRequest {
    /// rcgen's own reader would refuse extensions that it does not know, and would take a P-384 key
    /// that signs with SHA-256, as OpenSSL's do, for a P-256 one.
    pub fn from_pem(pem: &str) -> Result<Self> {
        let blocks = pem::parse_many(tidy(pem)).unwrap_or_default();
        let block = blocks.into_iter().find(|block| block.tag().ends_with("CERTIFICATE REQUEST"));
        let der =
            block.ok_or(Error::BadRequest("is not a PEM CERTIFICATE REQUEST"))?.into_contents();
        let (_, request) = X509CertificationRequest::from_der(&der)
            .map_err(|_| Error::BadRequest("is damaged or incomplete"))?;
        let unsound = || {
            Error::BadRequest(
                "is not validly signed by a P-256, P-384, Ed25519 or RSA key of 2048 bits or more",
            )
        };
        request.verify_signature().map_err(|_| unsound())?;
        let public_key = request.certification_request_info.subject_pki.raw;
        let public_key = SubjectPublicKeyInfo::from_der(public_key).map_err(|_| unsound())?;
        Ok(Self { public_key, der })
    }

    pub fn key(&self) -> Fingerprint {
        Fingerprint::of(&self.public_key.subject_public_key_info())
    }

    pub fn is_rsa(&self) -> bool {
        self.public_key.algorithm() == &rcgen::PKCS_RSA_SHA256
    }

    pub fn to_pem(&self) -> String {
        encode("CERTIFICATE REQUEST", &self.der)
    }
}

pub(crate) fn read_key(pem: &str) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(tidy(pem).as_bytes()).map_err(|_| Error::BadKey)
}
