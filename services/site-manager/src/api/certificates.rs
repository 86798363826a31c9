use std::sync::Arc;

use domain::{Code, Error, Identity, Result, parse, time};
use futures::{StreamExt, stream::BoxStream};
use mesh::{Peer, Reply};
use pki::Leaf;
use proto::site::v1::{
    self as api, Certificate, CertificateKind, certificate_service_server::CertificateService,
};
use tonic::{Request, Response, Status};

use super::{CaApi, signing_request};
use crate::ca::STRANGER;

const FIELD: &str = "signing_request";

#[tonic::async_trait]
impl CertificateService for CaApi {
    type WatchTrustStream = BoxStream<'static, Result<api::WatchTrustResponse, Status>>;

    async fn renew_certificate(
        &self,
        request: Request<api::RenewCertificateRequest>,
    ) -> Reply<Certificate> {
        let (_, present) = calling_service(&request)?;
        let asked = signing_request(FIELD, &request.get_ref().signing_request)?;
        Ok(Response::new(Certificate { chain: self.ca.renew(present, &asked).await? }))
    }

    async fn recover_certificate(
        &self,
        request: Request<api::RecoverCertificateRequest>,
    ) -> Reply<Certificate> {
        let (_, lapsed) = calling_service(&request)?;
        let asked = signing_request(FIELD, &request.get_ref().signing_request)?;
        let chain = self.ca.renew(lapsed, &asked).await?;
        tracing::warn!(holder = lapsed.subject, expired_at = %lapsed.not_after, "renewed an expired certificate");
        Ok(Response::new(Certificate { chain }))
    }

    async fn renew_server_certificate(
        &self,
        request: Request<api::RenewServerCertificateRequest>,
    ) -> Reply<Certificate> {
        let api::RenewServerCertificateRequest { signing_request: asked, chain } =
            request.get_ref();
        let asked = signing_request(FIELD, asked)?;
        let present = Leaf::from_pem(chain).map_err(|problem| Error::invalid("chain", problem))?;
        let refusal = if !self.ca.vouches_for(chain) {
            "it is from another CA, so its files must be replaced"
        } else if present.key != asked.key() {
            "the signing request is for another key"
        } else if present.not_after + self.ca.settings.grace < time::now() {
            "it expired too long ago; make a new one with `gpuaas pki issue`"
        } else if present.identity.is_some()
            || self.ca.adopt(&present, CertificateKind::Server, STRANGER).await?.kind()
                != CertificateKind::Server
        {
            "it is not the API's"
        } else {
            return Ok(Response::new(Certificate {
                chain: self.ca.renew(&present, &asked).await?,
            }));
        };
        Err(Error::invalid("chain", refusal).into())
    }

    async fn issue_node_certificate(
        &self,
        request: Request<api::IssueNodeCertificateRequest>,
    ) -> Reply<Certificate> {
        let (caller, _) = calling_service(&request)?;
        let node_id = parse("node_id", &request.get_ref().node_id)?;
        let asked = signing_request(FIELD, &request.get_ref().signing_request)?;
        Ok(Response::new(Certificate {
            chain: self.ca.issue_for_agent(Identity::Node(node_id), &asked, caller).await?,
        }))
    }

    async fn issue_cluster_certificate(
        &self,
        request: Request<api::IssueClusterCertificateRequest>,
    ) -> Reply<Certificate> {
        let (caller, _) = calling_service(&request)?;
        let agent = Identity::Cluster(parse("cluster_id", &request.get_ref().cluster_id)?);
        let asked = signing_request(FIELD, &request.get_ref().signing_request)?;
        Ok(Response::new(Certificate {
            chain: self.ca.issue_for_agent(agent, &asked, caller).await?,
        }))
    }

    async fn watch_trust(
        &self,
        request: Request<api::WatchTrustRequest>,
    ) -> Reply<Self::WatchTrustStream> {
        // Every service calls this, so it is where we learn of certificates that others issued.
        let (ca, shown) = (Arc::clone(&self.ca), calling_service(&request)?.1.clone());
        let shown_certificate = shown.fingerprint.0;
        tokio::spawn(async move { ca.adopt(&shown, CertificateKind::Service, STRANGER).await });
        let feed = self.ca.follow(self.shutdown.clone()).map(move |trust| {
            Ok(api::WatchTrustResponse { trust, shown_certificate: shown_certificate.to_vec() })
        });
        Ok(Response::new(feed.boxed()))
    }
}

/// The service whose certificate got through the handshake. The guard has ruled on its expiry.
fn calling_service<M>(request: &Request<M>) -> Result<(&Identity, &Leaf)> {
    let leaf = request.extensions().get::<Peer>().and_then(|peer| peer.certificate.as_deref());
    match leaf.and_then(|leaf| Some((leaf.identity.as_ref()?, leaf))) {
        Some(service @ (Identity::Service(_), _)) => Ok(service),
        Some((other, _)) => Err(Error::forbidden(format!("{other} may not ask for a certificate"))),
        None => Err(Error::new(Code::Unauthenticated, "this call needs a mesh certificate")),
    }
}
