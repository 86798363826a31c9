//! What a site does with its certificate.

use domain::{Code, Error, Identity, Result, SiteId, time};
use mesh::Peer;
use pki::SigningRequest;
use proto::{auth::v1::AuditKind, site::v1::CertificateKind};

use super::{Granted, Order, Sites, Standing};
use crate::{
    model::{Health, Site},
    store::inventory::{self, Issued},
};

impl Sites {
    pub(crate) async fn register(&self, peer: &Peer, id: &SiteId) -> Result<()> {
        let certificate = self.valid_certificate(peer, id).await?;
        let register = self.change(id, |site, status| {
            check_speaks_for(&certificate, site)?;
            status.register()
        });
        self.audited((AuditKind::Change, "RegisterSite"), peer, ("site_id", id.as_str()), register)
            .await
            .map(drop)
    }

    pub(crate) async fn heartbeat(&self, peer: &Peer, id: &SiteId, health: Health) -> Result<()> {
        let certificate = self.valid_certificate(peer, id).await?;
        let beat = self.change(id, |site, status| {
            (status.health, status.last_heartbeat_at) = (health, Some(time::now()));
            check_speaks_for(&certificate, site)
        });
        beat.await.map(drop)
    }

    /// Also with a certificate that has lately expired, which the handshake has let through.
    pub(crate) async fn renew(
        &self,
        peer: &Peer,
        id: &SiteId,
        request: Option<&SigningRequest>,
    ) -> Result<Granted> {
        let certificate = self.own_certificate(peer, id).await?;
        let site = self.find(id).await?.site;
        check_speaks_for(&certificate, &site)?;
        self.renewals.admit(certificate.holder.clone())?;

        let (profile, key_kind) = self.profile(&site);
        let (lifetime, standing) =
            (self.ca.lifetimes.site, Standing::Renewal(certificate.lineage()));
        let order = Order {
            profile,
            request,
            key_kind,
            lifetime,
            requested_by: &certificate.holder,
            standing,
        };
        let renewal = self.certifier.certify(order);
        self.audited(
            (AuditKind::Change, "RenewSiteCertificate"),
            peer,
            ("site_id", id.as_str()),
            renewal,
        )
        .await
    }

    /// The inventory says whose a certificate is. Its names could come from any outside issuer.
    pub(crate) async fn recorded_certificate(&self, peer: &Peer) -> Result<Option<Issued>> {
        let missing = || Error::new(Code::Unauthenticated, "this call needs a client certificate");
        let leaf = peer.certificate.as_ref().ok_or_else(missing)?;
        match inventory::find(self.ca.db.pool(), &leaf.fingerprint).await? {
            Some(known) if known.ended_at.is_some() => {
                Err(Error::forbidden("the certificate was revoked"))
            }
            known => Ok(known),
        }
    }

    async fn own_certificate(&self, peer: &Peer, id: &SiteId) -> Result<Issued> {
        let site = Identity::Site(id.clone()).to_string();
        let is_own = |it: &Issued| it.kind() == CertificateKind::Site && it.holder == site;
        self.recorded_certificate(peer).await?.filter(is_own).ok_or_else(not_the_sites)
    }

    async fn valid_certificate(&self, peer: &Peer, id: &SiteId) -> Result<Issued> {
        if peer.certificate.as_ref().is_some_and(|leaf| leaf.has_expired()) {
            return Err(Error::new(Code::Unauthenticated, "the certificate has expired; renew it"));
        }
        self.own_certificate(peer, id).await
    }
}

fn check_speaks_for(certificate: &Issued, site: &Site) -> Result<()> {
    let is_present = site.status.lineage_id.as_ref() == Some(&certificate.lineage_id);
    if is_present { Ok(()) } else { Err(not_the_sites()) }
}

fn not_the_sites() -> Error {
    Error::forbidden("the client certificate is not this site's")
}
