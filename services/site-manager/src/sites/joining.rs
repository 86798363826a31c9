//! The handshake: a one-time password for a certificate.
//!
//! The password is spent by the last step, one conditional write. Whatever fails before that
//! leaves it usable.

use domain::{Code, Error, LineageId, Result, SiteId};
use mesh::Peer;
use pki::{Leaf, SigningRequest};
use proto::{auth::v1::AuditKind, site::v1::CertificateKind};

use super::{Granted, Order, Sites, Standing, unknown_site};
use crate::{
    model::{Otp, Site, State},
    store::{
        inventory::{self, Lineage},
        lineages::Target,
    },
};

impl Sites {
    pub(crate) async fn redeem(
        &self,
        peer: &Peer,
        id: &SiteId,
        otp: &Otp,
        request: Option<&SigningRequest>,
    ) -> Result<Granted> {
        let source = peer.address.ip().to_canonical();
        let _turn = self.turn(id).await;
        let guesser = (source, Some(id.clone()));
        self.failures.check(&guesser)?;
        let Some(site) = self.store.get(id).await?.map(|read| read.site) else {
            self.failures.admit((source, None))?;
            return Err(unknown_site());
        };

        let status = &site.status;
        let expected =
            status.otp.as_ref().map(|it| Otp::open(self.sealer(), id, it)).transpose()?;
        let is_right = expected.as_ref().is_some_and(|expected| expected.matches(otp));
        // Where no password is left, there is nothing to guess.
        if expected.is_some() && !is_right {
            self.failures.count(guesser);
        }
        match (status.state, request) {
            (State::AwaitHandshake, _) if !is_right => {
                Err(Error::new(Code::Unauthenticated, "Bad OTP"))
            }
            (State::AwaitHandshake, _) if status.has_expired() => {
                Err(Error::new(Code::Unauthenticated, "OTP expired"))
            }
            (State::AwaitHandshake, _) => {
                let handshake = self.handshake(&site, request);
                self.audited(
                    (AuditKind::Secret, "RedeemOtp"),
                    peer,
                    ("site_id", id.as_str()),
                    handshake,
                )
                .await
            }
            (State::HandshakeComplete, Some(request)) if is_right && !status.has_expired() => {
                self.repeat(status.lineage_id.as_ref(), request).await
            }
            _ => Err(already_used()),
        }
    }

    async fn handshake(&self, site: &Site, request: Option<&SigningRequest>) -> Result<Granted> {
        let (holder, lineage_id) = (site.identity().to_string(), LineageId::generate());
        let (profile, key_kind) = self.profile(site);
        let standing = Standing::First(Lineage {
            id: lineage_id.clone(),
            kind: CertificateKind::Site,
            holder: holder.clone(),
            site_store: Some(self.store.place()),
        });
        let lifetime = self.ca.lifetimes.site;
        let order = Order { profile, request, key_kind, lifetime, requested_by: &holder, standing };
        let granted = self.certifier.certify(order).await?;

        // A heartbeat may have come meanwhile, which is no reason to lose.
        let spent = self.change(&site.id, |_, status| {
            if status.state != State::AwaitHandshake || status.otp != site.status.otp {
                return Err(already_used());
            }
            status.complete_handshake(lineage_id.clone(), request.is_some());
            Ok(())
        });
        match spent.await {
            Ok(_) => {
                self.discard(site.status.lineage_id.as_ref(), "the site has joined again").await;
                Ok(granted)
            }
            // The write may have happened. If not, the sweep revokes the certificate.
            Err(error) if error.is_transient() => Err(error),
            Err(error) => {
                self.discard(Some(&lineage_id), "its handshake lost to another").await;
                let winner = self.store.get(&site.id).await?.map(|read| read.site.status);
                match (winner.filter(|winner| winner.otp == site.status.otp), request) {
                    // The rival may have been this very request, at another replica.
                    (Some(winner), Some(request)) => {
                        self.repeat(winner.lineage_id.as_ref(), request).await
                    }
                    _ => Err(error),
                }
            }
        }
    }

    /// The certificate of the handshake again, for the key that it was made for.
    async fn repeat(
        &self,
        lineage_id: Option<&LineageId>,
        request: &SigningRequest,
    ) -> Result<Granted> {
        let kept =
            inventory::kept_chain(self.ca.db.pool(), lineage_id.ok_or_else(already_used)?).await?;
        let is_theirs =
            |chain: &String| Leaf::from_pem(chain).is_ok_and(|it| it.key == request.key());
        let chain = kept.filter(is_theirs).ok_or_else(already_used)?;
        Ok(Granted { chain, key: None, roots: self.certifier.roots.to_pem() })
    }

    /// The sweep makes up for a failure here, and no route accepts the certificate meanwhile.
    async fn discard(&self, lineage_id: Option<&LineageId>, reason: &str) {
        if let Some(id) = lineage_id
            && let Err(error) = self.ca.revoke(Target::Lineage(id), reason).await
        {
            tracing::warn!(error = domain::chain(&error), "cannot revoke a site's certificate yet");
        }
    }
}

fn already_used() -> Error {
    Error::conflict("OTP already used")
}
