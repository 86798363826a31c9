//! The internal certificate authority, identities and TLS settings.
//!
//! A [`Key`] is made where it is used, and only its signing request travels to the [`Authority`].
//! [`Credentials`] and [`Roots`] are live: every handshake sees what they hold at that moment.

mod authority;
mod certificate;
mod credentials;
pub mod files;
mod init;
mod key;
mod root;
mod roots;
pub mod tls;

use std::{io, path::PathBuf};

pub use authority::{Authority, Profile};
pub use certificate::{Certificate, Fingerprint, Leaf};
pub use credentials::Credentials;
pub use init::{FIRST_CERTIFICATES, Lifetimes, init, init_for_dev};
pub use key::{Key, SigningRequest};
pub use root::Root;
pub use roots::Roots;

/// Is in the name of dev mode's authorities, and in the text of its keys.
pub const DEV_MARK: &str = "DevModeOnly";

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("{} already holds a certificate authority", .0.display())]
    AlreadyInitialized(PathBuf),
    #[error("the signing request {0}")]
    BadRequest(&'static str),
    #[error("no readable PEM certificate was found")]
    BadCertificate,
    #[error("no readable PEM private key was found")]
    BadKey,
    #[error("the key does not belong to the certificate")]
    WrongKey,
    #[error("the certificate is not that of an authority")]
    NotAnAuthority,
    #[error("the authority's own certificate expired at {0}")]
    AuthorityExpired(domain::time::Time),
    #[error("the certificate does not lead to a trusted root")]
    Untrusted(#[source] rustls::Error),
    #[error("{0:?} is not an address of the form host:port")]
    BadAddress(String),
    #[error("cannot make a key or certificate")]
    Generate(#[from] rcgen::Error),
    #[error("the TLS material is unusable")]
    Tls(#[from] rustls::Error),
}
