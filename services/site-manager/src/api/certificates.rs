use std::time::Duration;

use domain::{Code, Error, Identity, Result, parse};
use mesh::Peer;
use pki::{Authority, Leaf, Profile};
use proto::site::v1::{
    Certificate, IssueNodeCertificateRequest, RenewCertificateRequest,
    certificate_service_server::CertificateService,
};
use tonic::{Request, Response, Status};

use crate::{config::Certificates, store::Inventory};

pub struct CertificateApi {
    authority: Authority,
    lifetimes: Certificates,
    inventory: Inventory,
}

impl CertificateApi {
    pub fn new(authority: Authority, lifetimes: Certificates, inventory: Inventory) -> Self {
        Self { authority, lifetimes, inventory }
    }

    async fn issue(
        &self,
        caller: &Identity,
        subject: Identity,
        signing_request: &str,
        lifetime: Duration,
    ) -> Result<Response<Certificate>> {
        let profile = Profile::Member(subject.clone());
        let chain = match self.authority.issue(signing_request, &profile, lifetime) {
            Ok(chain) => chain,
            Err(error @ pki::Error::BadRequest(_)) => {
                return Err(Error::invalid("signing_request", error));
            }
            Err(error) => return Err(Error::internal(error)),
        };
        // Recorded before it is handed out, so that nobody holds a certificate we know nothing of.
        let leaf = Leaf::from_pem(&chain).map_err(Error::internal)?;
        self.inventory.record(&leaf, caller).await?;
        tracing::info!(%subject, serial = leaf.serial, "issued a certificate");
        Ok(Response::new(Certificate { chain }))
    }
}

#[tonic::async_trait]
impl CertificateService for CertificateApi {
    async fn renew_certificate(
        &self,
        request: Request<RenewCertificateRequest>,
    ) -> Result<Response<Certificate>, Status> {
        let caller = calling_service(&request)?;
        let (signing_request, lifetime) =
            (&request.get_ref().signing_request, self.lifetimes.service_lifetime);
        Ok(self.issue(caller, caller.clone(), signing_request, lifetime).await?)
    }

    async fn issue_node_certificate(
        &self,
        request: Request<IssueNodeCertificateRequest>,
    ) -> Result<Response<Certificate>, Status> {
        let caller = calling_service(&request)?;
        let IssueNodeCertificateRequest { node_id, signing_request } = request.get_ref();
        let node = Identity::Node(parse("node_id", node_id)?);
        Ok(self.issue(caller, node, signing_request, self.lifetimes.node_lifetime).await?)
    }
}

/// The service that proved itself in the handshake.
fn calling_service<M>(request: &Request<M>) -> Result<&Identity> {
    match request.extensions().get::<Peer>().and_then(|peer| peer.identity.as_ref()) {
        Some(service @ Identity::Service(_)) => Ok(service),
        Some(other) => Err(Error::forbidden(format!("{other} may not ask for a certificate"))),
        None => Err(Error::new(Code::Unauthenticated, "this call needs a mesh certificate")),
    }
}
