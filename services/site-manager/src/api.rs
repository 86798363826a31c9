//! The gRPC handlers.

mod authority;
mod certificates;
mod events;
mod sites;

use std::sync::Arc;

use domain::{Error, Result};
use pki::SigningRequest;
use tokio_util::sync::CancellationToken;

use crate::{ca::Ca, sites::Sites};

/// Serves all but the sites.
#[derive(Clone)]
pub struct CaApi {
    pub ca: Arc<Ca>,
    pub shutdown: CancellationToken,
}

#[derive(Clone)]
pub(crate) struct SiteApi(pub(crate) Arc<Sites>);

pub(crate) fn signing_request(field: &str, pem: &str) -> Result<SigningRequest> {
    SigningRequest::from_pem(pem).map_err(|problem| Error::invalid(field, problem))
}

/// Free text that may be left out.
fn text(field: &str, text: &str, most: usize) -> Result<String> {
    let text = text.trim();
    if text.chars().count() > most || text.contains(char::is_control) {
        return Err(Error::invalid(field, format!("must be at most {most} printable characters")));
    }
    Ok(text.to_owned())
}
