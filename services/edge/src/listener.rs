//! The public ports, and whom each admits.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Context;
use domain::{Code, Error, Identity, Service};
use mesh::{
    Channel, Mesh, Peer,
    keeper::{Keeper, Renewed},
};
use pki::{
    Credentials,
    files::Pair,
    tls::{Acceptor, ClientCertificate},
};
use proto::site::v1::{
    RenewServerCertificateRequest, certificate_service_client::CertificateServiceClient,
};

use crate::{Api, Ingress};

pub(crate) struct Listener {
    /// The setting that gave the address.
    pub(crate) key: &'static str,
    pub(crate) address: SocketAddr,
    pub(crate) tls: Acceptor,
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
        let certified =
            peer.and_then(|peer| peer.certificate.as_ref()).map(|it| it.identity.as_ref());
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

pub(crate) fn configure(
    api: &Api,
    credentials: &Credentials,
    mesh: &mut Mesh,
) -> anyhow::Result<Vec<Listener>> {
    let (roots, admission) = match &api.portal_ca_file {
        Some(path) => {
            let roots = pki::files::read(path).and_then(|pem| mesh.roots().beside(&pem));
            let roots = roots.context("bad setting `api.portal_ca_file`")?;
            let reload = mesh::trust::reload(roots.clone(), path.clone());
            mesh.spawn_endless("watching the portal's roots", reload);
            (roots, Admission::PortalAuthority)
        }
        None => (mesh.roots().clone(), Admission::PortalIdentity),
    };

    let mut listeners = Vec::new();
    if let Some(address) = api.token_only_listen {
        let tls = Acceptor::new(credentials, &roots, ClientCertificate::NotAsked)?;
        let key = "api.token_only_listen";
        listeners.push(Listener { key, address, tls, admission: Admission::Anyone });
    }
    // Optional, so that a caller without a certificate is told so and does not see a TLS alert.
    let tls = Acceptor::new(credentials, &roots, ClientCertificate::Optional)?;
    listeners.push(Listener { key: "api.listen", address: api.listen, tls, admission });
    Ok(listeners)
}

pub(crate) fn for_ingress(
    ingress: &Ingress,
    of_the_api: &Credentials,
    mesh: &mut Mesh,
) -> anyhow::Result<Acceptor> {
    let credentials = match (ingress.certificate.clone(), ingress.key.clone()) {
        (None, None) => of_the_api.clone(),
        (Some(certificate), Some(key)) => {
            let settings = ["ingress.certificate", "ingress.key"];
            let keeper =
                Keeper::load("ingress", Pair { certificate, key }, settings, mesh.roots())?;
            let credentials = keeper.credentials().clone();
            mesh.spawn_endless("reloading the ingress's certificate", keeper.reload());
            credentials
        }
        _ => anyhow::bail!("bad setting `ingress`: `certificate` and `key` go together"),
    };
    Ok(Acceptor::new(&credentials, mesh.roots(), ClientCertificate::NotAsked)?)
}

pub(crate) fn keep_certificate(api: &Api, mesh: &mut Mesh) -> anyhow::Result<Credentials> {
    let file = |set: &Option<PathBuf>, default| set.clone().unwrap_or(mesh.pki_file(default));
    let pair =
        Pair { certificate: file(&api.certificate, "api.pem"), key: file(&api.key, "api.key") };
    let keeper = Keeper::load("api", pair, ["api.certificate", "api.key"], mesh.roots())?;
    let (credentials, authority) =
        (keeper.credentials().clone(), mesh.channel(Service::SiteManager)?);
    mesh.keep(keeper, move |present| renew(authority.clone(), present));
    Ok(credentials)
}

/// site-manager declines a certificate from another CA, which leaves a warning that it is due.
async fn renew(authority: Channel, present: Credentials) -> anyhow::Result<Renewed> {
    let (signing_request, chain) = (present.signing_request()?, present.chain());
    let request = RenewServerCertificateRequest { signing_request, chain };
    let reply = CertificateServiceClient::new(authority).renew_server_certificate(request).await;
    Ok(reply.map_err(Error::from)?.into_inner().chain.into())
}
