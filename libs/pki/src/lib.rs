//! The internal certificate authority, identities and TLS settings.
//!
//! A [`Key`] is made where it is used, and only its signing request travels to the [`Authority`].

mod authority;
mod credentials;
pub mod files;
mod init;
mod key;
pub mod tls;

use std::{io, path::PathBuf};

pub use authority::{Authority, Profile};
pub use credentials::{Credentials, Leaf, Roots};
pub use init::init;
pub use key::{Key, requested_key};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("{} already holds a certificate authority", .0.display())]
    AlreadyInitialized(PathBuf),
    #[error("the signing request is not a validly signed PEM request")]
    BadRequest(#[source] rcgen::Error),
    #[error("no readable PEM certificate was found")]
    BadCertificate,
    #[error("no readable PEM private key was found")]
    BadKey,
    #[error("{0:?} is not an address of the form host:port")]
    BadAddress(String),
    #[error("cannot make a key or certificate")]
    Generate(#[from] rcgen::Error),
    #[error("the TLS material is unusable")]
    Tls(#[from] rustls::Error),
}
