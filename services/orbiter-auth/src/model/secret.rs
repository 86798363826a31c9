//! Secrets that we hand out once, and know again only by their digest.

use aws_lc_rs::digest::{SHA256, digest};
use domain::{Error, Result};

/// Starts the secret, so that a scanner can tell what has leaked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecretKind {
    Key,
    RefreshToken,
    Browser,
    Emergency,
}

/// 256 random bits, which no one can guess from a plain digest. It has no `Debug`.
pub struct Secret(String);

#[derive(Clone, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(transparent, no_pg_array)]
pub struct Digest(Vec<u8>);

impl SecretKind {
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Key => "gpk_",
            Self::RefreshToken => "gpr_",
            Self::Browser => "gpb_",
            Self::Emergency => "gpe_",
        }
    }
}

impl Secret {
    pub fn generate(kind: SecretKind) -> Result<Self> {
        let mut bytes = [0; 32];
        aws_lc_rs::rand::fill(&mut bytes).map_err(Error::internal)?;
        Ok(Self(format!("{}{}", kind.prefix(), hex::encode(bytes))))
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&self.0)
    }

    pub fn reveal(self) -> String {
        self.0
    }
}

impl Digest {
    pub fn of(text: &str) -> Self {
        Self(digest(&SHA256, text.as_bytes()).as_ref().to_vec())
    }

    pub fn to_hex(&self) -> String {
        hex::encode(&self.0)
    }
}
