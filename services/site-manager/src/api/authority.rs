use domain::{
    Error, Identity, Result,
    page::Page,
    parse, parse_optional,
    time::{self, Tz},
};
use mesh::{Reply, UserCall};
use pki::{Fingerprint, Leaf, Root};
use proto::{
    site::v1::{self as api, CertificateKind, authority_service_server::AuthorityService},
    time::encode,
};
use sqlx::PgConnection;
use store::{Database, idempotency};
use tonic::{Request, Response};

use super::{CaApi, text};
use crate::{
    model::Hierarchy,
    store::{
        hierarchy,
        inventory::{self, Filter, Issued},
        lineages::{self, Target},
    },
};

#[tonic::async_trait]
impl AuthorityService for CaApi {
    async fn get_authority(&self, _: Request<api::GetAuthorityRequest>) -> Reply<api::Authority> {
        let (_, hierarchy) = hierarchy::read(self.ca.db.pool()).await?;
        Ok(Response::new(self.view(&mut *self.ca.db.begin().await?, &hierarchy).await?))
    }

    async fn rotate_issuer(
        &self,
        request: Request<api::RotateIssuerRequest>,
    ) -> Reply<api::Authority> {
        let (call, request) = UserCall::split(request)?;
        let (sealer, lifetimes) = (self.ca.db.sealer(), &self.ca.lifetimes);
        self.change(&call, |hierarchy| match request.chain.as_str() {
            "" => hierarchy.rotate_issuer(sealer, &self.root(hierarchy)?, lifetimes),
            chain => hierarchy.install_next(sealer, chain),
        })
        .await
    }

    async fn rotate_root(&self, request: Request<api::RotateRootRequest>) -> Reply<api::Authority> {
        let (call, _) = UserCall::split(request)?;
        let (sealer, lifetimes) = (self.ca.db.sealer(), &self.ca.lifetimes);
        self.change(&call, |hierarchy| {
            hierarchy.rotate_root(sealer, &self.root(hierarchy)?, lifetimes)
        })
        .await
    }

    async fn retire_root(&self, request: Request<api::RetireRootRequest>) -> Reply<api::Authority> {
        let (call, request) = UserCall::split(request)?;
        let id = parse("root_id", &request.root_id)?;
        let (_, read) = hierarchy::read(self.ca.db.pool()).await?;
        let issuers = read.root(&id).map(|root| &root.issuers[..]).unwrap_or_default();
        let holders =
            inventory::holders(self.ca.db.pool(), issuers, self.ca.settings.grace).await?;
        // Without these, nobody could reach this API to repair anything.
        let is_vital = |kind: &&CertificateKind| {
            matches!(
                kind,
                CertificateKind::Service | CertificateKind::Server | CertificateKind::Portal
            )
        };
        let vital = holders.iter().filter(is_vital).count();
        self.change(&call, |hierarchy| {
            hierarchy.retire(&id)?;
            let (left, advice) = match request.force {
                true => (vital, "a service, the API or the portal must renew or be revoked first"),
                false => (holders.len(), "`force` locks out sites, nodes and clients"),
            };
            match left {
                0 => Ok(()),
                _ => Err(still_held(&id, left, advice)),
            }
        })
        .await
    }

    async fn list_certificates(
        &self,
        request: Request<api::ListCertificatesRequest>,
    ) -> Reply<api::ListCertificatesResponse> {
        let (_, request) = UserCall::split(request)?;
        let given = |text: String| Some(text).filter(|text| !text.is_empty());
        let (db, page) = (self.ca.db.pool(), Page::parse(request.page_size, &request.page_token)?);
        let issuers = match parse_optional("root_id", &request.root_id)? {
            Some(id) => Some(hierarchy::read(db).await?.1.root(&id)?.issuers.clone()),
            None => None,
        };
        // OpenSSL writes a serial in capitals and pads it, and Vault adds colons.
        let serial = text("serial", &request.serial, 128)?.to_ascii_lowercase().replace(':', "");
        let expires_before = given(request.expires_before.clone());
        let filter = Filter {
            kind: request.kind(),
            state: request.state(),
            holder: given(text("holder", &request.holder, 1024)?),
            serial: given(serial).map(|serial| serial.trim_start_matches('0').to_owned()),
            issuers,
            expires_before: expires_before
                .map(|at| time::parse("expires_before", &at, Tz::UTC))
                .transpose()?,
        };
        let found = inventory::list(db, &filter, &page).await?;
        let (found, next_page_token) = page.finish(found, |it| it.certificate_id.clone());
        let items = found.into_iter().map(view).collect();
        Ok(Response::new(api::ListCertificatesResponse { items, next_page_token }))
    }

    async fn adopt_certificate(
        &self,
        request: Request<api::AdoptCertificateRequest>,
    ) -> Reply<api::IssuedCertificate> {
        let (call, request) = UserCall::split(request)?;
        let unfit = |problem: &dyn std::fmt::Display| Error::invalid("certificate", problem);
        let leaf = Leaf::from_pem(&request.certificate).map_err(|problem| unfit(&problem))?;
        // Being in the inventory lets the holder of an identity renew it.
        if leaf.identity.is_some() && !self.ca.vouches_for(&request.certificate) {
            return Err(unfit(
                &"it names an identity of ours, but its chain leads to none of our roots",
            )
            .into());
        }
        if leaf.is_authority || matches!(leaf.identity, Some(Identity::Site(_))) {
            return Err(unfit(&"must not be that of an authority or a site").into());
        }
        let adopted = self.ca.adopt(&leaf, CertificateKind::Other, "POST /api/pki/certificates");
        let adopted = &view(adopted.await?);
        let remember = |tx| async { Ok((tx, adopted.clone())) };
        Ok(idempotency::once(&self.ca.db, call.repeat_key.as_ref(), remember).await?)
    }

    async fn revoke_certificate(
        &self,
        request: Request<api::RevokeCertificateRequest>,
    ) -> Reply<api::IssuedCertificate> {
        let (call, request) = UserCall::split(request)?;
        let id: &Fingerprint = &parse("certificate_id", &request.certificate_id)?;
        let reason = &text("reason", &request.reason, 256)?;
        let unknown = || Error::not_found("certificate", id);
        let revoked =
            idempotency::once(&self.ca.db, call.repeat_key.as_ref(), |mut tx| async move {
                let lineage_id =
                    inventory::find(&mut *tx, id).await?.ok_or_else(unknown)?.lineage_id;
                lineages::revoke(&mut tx, Target::Lineage(&lineage_id), reason).await?;
                let revoked = inventory::find(&mut *tx, id).await?.ok_or_else(unknown)?;
                Ok((tx, view(revoked)))
            });
        let revoked = revoked.await?;
        self.ca.catch_up().await;
        Ok(revoked)
    }
}

impl CaApi {
    async fn change(
        &self,
        call: &UserCall,
        change: impl Fn(&mut Hierarchy) -> Result<()>,
    ) -> Reply<api::Authority> {
        let changed = idempotency::once(&self.ca.db, call.repeat_key.as_ref(), |mut tx| async {
            let before = hierarchy::lock(&mut tx).await?;
            let mut hierarchy = before.clone();
            change(&mut hierarchy)?;
            if hierarchy.roots.first().map(|it| it.id) != before.roots.first().map(|it| it.id) {
                self.check_caught_up(&mut tx, &before).await?;
            }
            hierarchy::save(&mut tx, &hierarchy).await?;
            let view = self.view(&mut tx, &hierarchy).await?;
            Ok((tx, view))
        });
        let changed = changed.await?;
        self.ca.catch_up().await;
        Ok(changed)
    }

    /// A chain carries one bridge, so whoever is two roots behind would be stranded.
    async fn check_caught_up(&self, db: &mut PgConnection, hierarchy: &Hierarchy) -> Result<()> {
        for root in hierarchy.superseded() {
            let left = inventory::holders(&mut *db, &root.issuers, self.ca.settings.grace).await?;
            if !left.is_empty() {
                let advice = "wait for them or retire that root before the next rotation";
                return Err(still_held(&root.id, left.len(), advice));
            }
        }
        Ok(())
    }

    fn root(&self, hierarchy: &Hierarchy) -> Result<Root> {
        self.ca.online_root(hierarchy)?.ok_or_else(|| {
            Error::conflict(
                "the root is offline: have `gpuaas pki sign-issuer` sign `next_issuer_request`, \
                 and send the result to /api/pki/issuer/rotate as `chain`",
            )
        })
    }

    async fn view(&self, db: &mut PgConnection, hierarchy: &Hierarchy) -> Result<api::Authority> {
        let mut roots = Vec::new();
        for root in &hierarchy.roots {
            let facts = Leaf::from_pem(&root.certificate).map_err(Error::internal)?;
            let holders =
                inventory::holders(&mut *db, &root.issuers, self.ca.settings.grace).await?;
            roots.push(api::Root {
                root_id: root.id.into(),
                name: facts.subject,
                not_after: Some(encode(facts.not_after)),
                superseded_at: root.superseded_at.map(encode),
                holders: holders.len().try_into().unwrap_or(u32::MAX),
            });
        }
        let sealer = self.ca.db.sealer();
        let issuer = hierarchy.authority(sealer)?.facts().clone();
        Ok(api::Authority {
            roots,
            issuer: Some(api::Issuer {
                issuer_id: issuer.fingerprint.into(),
                not_after: Some(encode(issuer.not_after)),
                rotate_at: Some(encode(issuer.renew_at())),
                name: issuer.subject,
            }),
            root_is_online: self.ca.online_root(hierarchy)?.is_some(),
            next_issuer_request: hierarchy.next_request(sealer)?,
            bundle: hierarchy.bundle(),
        })
    }
}

fn still_held(root: &Fingerprint, holders: usize, advice: &str) -> Error {
    Error::conflict(format!(
        "{holders} holders have no certificate under a newer root, and \
         /api/pki/certificates?root_id={root} lists them; {advice}"
    ))
}

fn view(issued: Issued) -> api::IssuedCertificate {
    api::IssuedCertificate {
        kind: issued.kind().into(),
        state: issued.state().into(),
        certificate_id: issued.certificate_id,
        serial: issued.serial,
        holder: issued.holder,
        issuer: issued.issuer,
        lineage_id: issued.lineage_id.into(),
        requested_by: issued.requested_by,
        recorded_at: Some(encode(issued.recorded_at)),
        not_after: Some(encode(issued.not_after)),
        revoked_at: issued.ended_at.map(encode),
        revocation_reason: issued.reason.unwrap_or_default(),
    }
}
