use rcgen::{CertificateParams, CertificateSigningRequestParams, KeyPair, PublicKeyData};

use crate::{Error, Result};

/// A private key.
pub struct Key(pub(crate) KeyPair);

impl Key {
    /// ECDSA on P-256. The library would choose P-384, whose handshakes cost several times as much.
    pub fn generate() -> Result<Self> {
        Ok(Self(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?))
    }

    /// For servers whose clients insist on an RSA cipher suite.
    pub fn generate_rsa() -> Result<Self> {
        Ok(Self(KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, rcgen::RsaKeySize::_2048)?))
    }

    pub fn from_pem(pem: &str) -> Result<Self> {
        KeyPair::from_pem(pem).map(Self).map_err(|_| Error::BadKey)
    }

    pub fn to_pem(&self) -> String {
        self.0.serialize_pem()
    }

    /// A request in PEM. It asks for nothing, since the authority decides what a certificate says.
    pub fn signing_request(&self) -> Result<String> {
        Ok(CertificateParams::default().serialize_request(&self.0)?.pem()?)
    }
}

/// The public key of a signing request whose signature holds.
pub fn requested_key(signing_request: &str) -> Result<Vec<u8>> {
    Ok(read_request(signing_request)?.public_key.subject_public_key_info())
}

pub(crate) fn read_request(pem: &str) -> Result<CertificateSigningRequestParams> {
    CertificateSigningRequestParams::from_pem(pem).map_err(Error::BadRequest)
}
