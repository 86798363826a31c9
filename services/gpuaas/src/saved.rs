//! Certificates and signing requests that a person saved and carried over.

use std::path::Path;

use anyhow::Context;
pub use cli::saved::text;
use pki::{Roots, SigningRequest};

pub fn roots(path: &Path) -> anyhow::Result<Roots> {
    let roots = text(path).and_then(|pem| Ok(Roots::from_pem(&pem)?));
    roots.with_context(|| format!("cannot use {}", path.display()))
}

pub fn signing_request(path: &Path) -> anyhow::Result<SigningRequest> {
    let request = text(path).and_then(|pem| Ok(SigningRequest::from_pem(&pem)?));
    request.with_context(|| format!("cannot use {}", path.display()))
}
