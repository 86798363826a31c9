//! Every certificate is recorded before it is handed out, so that nobody holds one that we could
//! not revoke.

use std::time::Duration;

use domain::{Error, Identity, Result, Service, time};
use mesh::keeper::Renewed;
use pki::{Credentials, Fingerprint, Key, Leaf, Profile, Roots, SigningRequest};
use proto::{auth::v1::AuditKind, site::v1::CertificateKind};
use store::{Database, Transaction};

use super::{Ca, STRANGER};
use crate::{
    config::names_a_service,
    model::is_host,
    store::inventory::{self, Entry, Issued, Lineage},
};

const ITSELF: Identity = Identity::Service(Service::SiteManager);

impl Ca {
    /// A certificate that renews none. One without an identity is taken to be the API's.
    pub async fn issue(
        &self,
        request: &SigningRequest,
        profile: &Profile,
        requested_by: &str,
    ) -> Result<String> {
        let lifetime = profile.identity().map_or(self.lifetimes.server, |it| self.lifetimes.of(it));
        let (chain, leaf) = self.sign(request, profile, lifetime)?;
        let lineage = &Lineage::of(&leaf, CertificateKind::Server)?;
        let kept = matches!(lineage.kind, CertificateKind::Node | CertificateKind::Cluster)
            .then_some(&*chain);
        self.record(Entry { lineage, leaf: &leaf, chain: kept, is_outside: false, requested_by })
            .await?;
        Ok(chain)
    }

    /// For `gpuaas pki issue`, which passes no guard. Its audit entry waits in the outbox until
    /// site-manager runs.
    pub async fn issue_by_hand(
        &self,
        request: &SigningRequest,
        profile: &Profile,
    ) -> Result<String> {
        if let Profile::Server(hosts) = profile
            && let Some(host) = hosts.iter().find(|host| !is_host(host) || names_a_service(host))
        {
            let problem = format!("{host:?} is no host name or address, or is kept for services");
            return Err(Error::invalid("host", problem));
        }
        let chain = self.issue(request, profile, "gpuaas pki issue").await?;
        let leaf = Leaf::from_pem(&chain).map_err(Error::internal)?;
        let mut entry =
            mesh::audit::entry(Service::SiteManager, AuditKind::Secret, "IssueCertificateByHand");
        entry.target.insert("certificate_id".to_owned(), leaf.fingerprint.to_string());
        entry.details.insert("holder".to_owned(), leaf.holder());
        let mut tx = self.db.begin().await?;
        store::audit::append(&self.db, &mut tx, &entry).await?;
        tx.commit().await?;
        Ok(chain)
    }

    pub fn has_retired(&self, root: &Fingerprint) -> bool {
        self.present().hierarchy.retired.contains(root)
    }

    pub fn bundle(&self) -> String {
        self.present().trust.roots.clone()
    }

    /// A tenant can make its agent ask as often as it likes, and gets no more certificates for it.
    pub(crate) async fn issue_for_agent(
        &self,
        agent: Identity,
        request: &SigningRequest,
        caller: &Identity,
    ) -> Result<String> {
        let lineage_id = Lineage::id_of(&agent.to_string(), request.key())?;
        let is_fresh = |chain: &String| {
            let present = self.present();
            let issuers =
                present.hierarchy.roots.first().map(|root| &root.issuers[..]).unwrap_or_default();
            // With a margin, since the agent's clock decides when it asks.
            let ask_from = |leaf: &Leaf| leaf.not_before + (leaf.not_after - leaf.not_before) / 2;
            Leaf::from_pem(chain)
                .is_ok_and(|leaf| time::now() < ask_from(&leaf) && issuers.contains(&leaf.issuer))
        };
        match inventory::kept_chain(self.db.pool(), &lineage_id).await?.filter(is_fresh) {
            Some(chain) => Ok(chain),
            None => self.issue(request, &Profile::Member(agent), &caller.to_string()).await,
        }
    }

    /// The successor of a certificate of ours whose key the caller has proved to hold.
    pub(crate) async fn renew(&self, present: &Leaf, request: &SigningRequest) -> Result<String> {
        let (profile, lifetime) = match &present.identity {
            Some(identity) => (Profile::Member(identity.clone()), self.lifetimes.of(identity)),
            None => (Profile::Server(present.hosts.clone()), self.lifetimes.server),
        };
        let known = self.adopt(present, CertificateKind::Server, STRANGER).await?;
        // The old root may be leaving because its key was stolen, and this may be the thief's work.
        if known.requested_by == STRANGER
            && self.present().hierarchy.was_overlapping(known.recorded_at)
        {
            return Err(Error::forbidden(
                "the certificate was not in the inventory when the root was rotated; \
                 make a new one with `gpuaas pki issue`",
            ));
        }
        let lineage = &known.lineage();
        let (chain, leaf) = self.sign(request, &profile, lifetime)?;
        let requested_by = &lineage.holder;
        self.record(Entry { lineage, leaf: &leaf, chain: None, is_outside: false, requested_by })
            .await?;
        Ok(chain)
    }

    /// site-manager's own. It has nobody to ask, so a revoked one gives way to a new key.
    pub(crate) async fn renew_own(&self, own: Credentials) -> anyhow::Result<Renewed> {
        match self.renew(&own.leaf(), &SigningRequest::from_pem(&own.signing_request()?)?).await {
            Err(error) if !error.is_transient() => {
                let key = Key::generate()?;
                let request = SigningRequest::from_pem(&key.signing_request()?)?;
                let chain =
                    self.issue(&request, &Profile::Member(ITSELF), &ITSELF.to_string()).await?;
                Ok(Renewed { chain, key: Some(key.to_pem()) })
            }
            renewed => Ok(renewed?.into()),
        }
    }

    /// The record of a certificate, which is made now if someone else issued it.
    pub(crate) async fn adopt(
        &self,
        leaf: &Leaf,
        otherwise: CertificateKind,
        requested_by: &str,
    ) -> Result<Issued> {
        let find = || inventory::find(self.db.pool(), &leaf.fingerprint);
        if let Some(known) = find().await? {
            return Ok(known);
        }
        let lineage = &Lineage::of(leaf, otherwise)?;
        self.record(Entry { lineage, leaf, chain: None, is_outside: false, requested_by }).await?;
        find().await?.ok_or_else(|| Error::internal("a recorded certificate is missing"))
    }

    pub(crate) fn vouches_for(&self, chain: &str) -> bool {
        Roots::from_pem(&self.bundle()).is_ok_and(|roots| roots.vouch_for(chain).is_ok())
    }

    /// The caller must record the result.
    pub(crate) fn sign(
        &self,
        request: &SigningRequest,
        profile: &Profile,
        lifetime: Duration,
    ) -> Result<(String, Leaf)> {
        let chain = match self.present().authority.sign(request, profile, lifetime) {
            Err(expired @ pki::Error::AuthorityExpired(_)) => {
                return Err(
                    Error::unavailable("the CA's intermediate has expired").caused_by(expired)
                );
            }
            signed => signed.map_err(Error::internal)?,
        };
        let leaf = Leaf::from_pem(&chain).map_err(Error::internal)?;
        Ok((chain, leaf))
    }

    pub(crate) async fn record(&self, entry: Entry<'_>) -> Result<()> {
        if !inventory::record(self.db.pool(), &entry).await? {
            return Err(Error::forbidden("the certificate was revoked"));
        }
        tracing::info!(
            holder = entry.lineage.holder,
            serial = entry.leaf.serial,
            "recorded a certificate"
        );
        Ok(())
    }
}
