//! The log's Ed25519 key. Each log has its own, so the public half also names the log.

use std::{fmt, str::FromStr};

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use store::{Error, Sealed, Sealer};

use super::{Damage, chain::Encoding};

const PLACE: &str = "the audit log's signing key";

pub(super) struct Signer(Ed25519KeyPair);

impl Signer {
    pub fn generate(sealer: &Sealer) -> store::Result<Sealed> {
        let fresh = Ed25519KeyPair::generate().and_then(|pair| pair.to_pkcs8v1());
        Ok(sealer.seal(PLACE, fresh.map_err(Error::broken)?.as_ref())?)
    }

    /// The sealing key is not in the database, so nobody who only has that can plant a key here.
    pub fn open(sealer: &Sealer, sealed: &Sealed) -> Result<Self, Damage> {
        let pkcs8 = sealer.open(PLACE, sealed).map_err(|_| Damage::SigningKey)?;
        Ed25519KeyPair::from_pkcs8(&pkcs8).map(Self).map_err(|_| Damage::SigningKey)
    }

    pub fn sign(&self, statement: &Encoding) -> Vec<u8> {
        self.0.sign(statement.as_bytes()).as_ref().to_vec()
    }

    pub fn public_key(&self) -> PublicKey {
        let mut key = [0; 32];
        key.copy_from_slice(self.0.public_key().as_ref());
        PublicKey(key)
    }
}

/// Written as 64 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicKey([u8; 32]);

impl PublicKey {
    pub(super) fn signed(&self, statement: &Encoding, signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, self.0).verify(statement.as_bytes(), signature).is_ok()
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for PublicKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self).map_err(|_| "expected 64 hexadecimal digits")
    }
}
