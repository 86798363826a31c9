//! The public ports, and whom each admits.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;
use domain::{Code, Error, Identity};
use mesh::{Mesh, Peer};
use pki::{Credentials, Leaf, Roots, tls::ClientCertificate};
use rustls::ServerConfig;

use crate::Api;

pub(crate) struct Listener {
    /// The setting that gave the address.
    pub(crate) key: &'static str,
    pub(crate) address: SocketAddr,
    pub(crate) tls: Arc<ServerConfig>,
    pub(crate) admission: Admission,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Admission {
    /// The portal's identity under the internal CA, which also certifies services and nodes.
    PortalIdentity,
    /// Any certificate of the portal's own CA.
    PortalAuthority,
    Anyone,
}

impl Admission {
    pub(crate) fn check(self, peer: Option<&Peer>) -> domain::Result<()> {
        let certified = peer.filter(|peer| peer.certified).map(|peer| peer.identity.as_ref());
        let detail = match (self, certified) {
            (Self::Anyone, _)
            | (_, Some(Some(Identity::Portal)))
            | (Self::PortalAuthority, Some(None)) => return Ok(()),
            (_, None) => "this listener needs the portal's client certificate, and none was shown",
            (_, Some(_)) => "the client certificate is not the portal's",
        };
        Err(Error::new(Code::Unauthenticated, detail))
    }
}

pub(crate) fn configure(api: &Api, mesh: &Mesh) -> anyhow::Result<Vec<Listener>> {
    let file = |set: &Option<PathBuf>, default| set.clone().unwrap_or(mesh.pki_file(default));
    let chain =
        read_chain(&file(&api.certificate, "api.pem")).context("bad setting `api.certificate`")?;
    let credentials = pki::files::read(&file(&api.key, "api.key"))
        .and_then(|key| Credentials::from_pem(&chain, &key))
        .context("bad setting `api.key`")?;

    let (roots, admission) = match &api.portal_ca_file {
        Some(path) => {
            let roots = pki::files::read(path).and_then(|pem| Roots::from_pem(&pem));
            (roots.context("bad setting `api.portal_ca_file`")?, Admission::PortalAuthority)
        }
        None => (mesh.roots().clone(), Admission::PortalIdentity),
    };
    // Optional, so that a caller without a certificate is told so and does not see a TLS alert.
    let tls = pki::tls::server_config(&credentials, &roots, ClientCertificate::Optional)?;

    let mut listeners = Vec::new();
    if let Some(address) = api.token_only_listen {
        let (key, tls) = ("api.token_only_listen", without_client_certificates(&tls)?);
        listeners.push(Listener { key, address, tls, admission: Admission::Anyone });
    }
    listeners.push(Listener { key: "api.listen", address: api.listen, tls, admission });
    Ok(listeners)
}

fn read_chain(path: &Path) -> anyhow::Result<String> {
    let chain = pki::files::read(path)?;
    let expiry = Leaf::from_pem(&chain)?.not_after;
    anyhow::ensure!(expiry > domain::time::now(), "{} expired at {expiry}", path.display());
    Ok(chain)
}

/// A server that merely asks for a certificate makes browsers prompt for one.
fn without_client_certificates(like: &ServerConfig) -> anyhow::Result<Arc<ServerConfig>> {
    let mut config = ServerConfig::builder_with_provider(Arc::clone(like.crypto_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::clone(&like.cert_resolver));
    config.alpn_protocols.clone_from(&like.alpn_protocols);
    Ok(Arc::new(config))
}
