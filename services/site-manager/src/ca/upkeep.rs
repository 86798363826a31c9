//! What the CA does by itself. Every replica tries, and the row's lock lets one succeed.

use std::{convert::Infallible, sync::Arc, time::Duration};

use domain::{Error, Result, Service, time};
use pki::{
    Certificate, FIRST_CERTIFICATES, Leaf, Roots,
    files::{self, Pair},
};
use proto::{auth::v1::AuditKind, site::v1::CertificateKind};
use store::{Database, Transaction};
use tokio::time::sleep;

use super::Ca;
use crate::{
    model::{Hierarchy, TrustedRoot},
    store::{hierarchy, inventory},
};

const TICK: Duration = Duration::from_secs(1);
/// In ticks, for what has to search the whole inventory.
const SURVEY: u64 = 10;
const PRUNING: u64 = 3600;

impl Ca {
    /// `trusted` is this process's own view, which includes whatever its `ca.pem` adds.
    pub(crate) async fn keep_up(self: Arc<Self>, trusted: Roots) -> Infallible {
        let (mut tick, mut complaints) = (0, Vec::new());
        loop {
            let outcomes = [
                ("publish a root of ca.pem", self.publish_roots(&trusted).await),
                ("use issuer.pem and issuer.key", self.import_issuer().await),
                ("rotate the intermediate", self.rotate_if_due().await),
            ];
            let failed = outcomes
                .into_iter()
                .filter_map(|(what, outcome)| Some((what, domain::chain(&outcome.err()?))));
            let earlier = std::mem::replace(&mut complaints, failed.collect());
            for (what, error) in complaints.iter().filter(|it| !earlier.contains(it)) {
                tracing::warn!(error, "cannot {what}");
            }
            if tick % SURVEY == 0
                && let Err(error) = self.survey(tick % PRUNING == 0).await
            {
                tracing::warn!(error = domain::chain(&error), "cannot survey the certificates");
            }
            tick += 1;
            sleep(TICK).await;
        }
    }

    /// Enters what `pki init` issued. Without that file, the services' own still arrive as they call.
    pub(crate) async fn adopt_first_certificates(&self) -> anyhow::Result<()> {
        let Some(first) = files::read_if_present(&self.pki_dir.join(FIRST_CERTIFICATES))? else {
            return Ok(());
        };
        for Certificate { facts, .. } in Certificate::all_in(&first)? {
            if !facts.has_expired() {
                self.adopt(&facts, CertificateKind::Server, "gpuaas pki init").await?;
            }
        }
        Ok(())
    }

    async fn publish_roots(&self, trusted: &Roots) -> Result<()> {
        let bundle = trusted.to_pem();
        self.change("PublishRoot", |hierarchy| hierarchy.add_roots(&bundle)).await
    }

    async fn import_issuer(&self) -> Result<()> {
        // Once the CA is in the database, the files may go.
        let Ok((chain, key)) = Pair::named(&self.pki_dir, "issuer").read() else { return Ok(()) };
        let id = Leaf::from_pem(&chain)
            .map_err(|problem| Error::invalid("issuer.pem", problem))?
            .fingerprint;
        self.change("ImportIssuer", |hierarchy| {
            if hierarchy.has_served(&id) {
                Ok(())
            } else {
                hierarchy.install(self.db.sealer(), &chain, &key)
            }
        })
        .await
    }

    async fn rotate_if_due(&self) -> Result<()> {
        let is_due = |facts: &Leaf| facts.renew_at() <= time::now();
        let present = self.present();
        let root = Leaf::from_pem(&present.trust.roots).map_err(Error::internal)?;
        let (root_is_due, issuer_is_due) = (is_due(&root), is_due(present.authority.facts()));
        if !root_is_due && !issuer_is_due {
            return Ok(());
        }
        let offline = || {
            Error::conflict(
                "it or its root is due, and the root is offline: use `gpuaas pki sign-issuer`",
            )
        };
        let root = self.online_root(&present.hierarchy)?.ok_or_else(offline)?;
        let (sealer, lifetimes) = (self.db.sealer(), &self.lifetimes);
        self.change(if root_is_due { "RotateRoot" } else { "RotateIssuer" }, |hierarchy| {
            match (*hierarchy == present.hierarchy, root_is_due) {
                // Another replica has changed something, most likely this.
                (false, _) => Ok(()),
                (true, true) => hierarchy.rotate_root(sealer, &root, lifetimes),
                (true, false) => hierarchy.rotate_issuer(sealer, &root, lifetimes),
            }
        })
        .await
    }

    async fn survey(&self, prune: bool) -> Result<()> {
        let (db, present) = (self.db.pool(), self.present());
        self.measure(&present).await?;
        let has_overlapped = |root: &&TrustedRoot| {
            root.superseded_at.is_some_and(|at| at + self.settings.root_overlap <= time::now())
        };
        if let Some(root) = present.hierarchy.oldest_superseded().filter(has_overlapped)
            && inventory::holders(db, &root.issuers, self.settings.grace).await?.is_empty()
        {
            self.change("RetireRoot", |hierarchy| hierarchy.retire(&root.id)).await?;
        }
        if prune {
            inventory::prune(db).await?;
        }
        Ok(())
    }

    async fn measure(&self, present: &super::Present) -> Result<()> {
        let root = Leaf::from_pem(&present.trust.roots).map_err(Error::internal)?;
        for (role, facts) in [("root", &root), ("issuer", present.authority.facts())] {
            metrics::gauge!("gpuaas_authority_expiry_timestamp_seconds", "role" => role)
                .set(facts.not_after.timestamp() as f64);
        }
        let found = inventory::soonest_expiries(self.db.pool(), self.settings.grace).await?;
        for kind in inventory::kinds() {
            let own = found.iter().find(|(word, ..)| word == kind);
            // A kind without holders has nothing that expires.
            let (holders, soonest) = own.map_or((0.0, f64::INFINITY), |(_, count, at)| {
                (*count as f64, at.timestamp() as f64)
            });
            let labels = [("kind", kind.to_ascii_lowercase())];
            metrics::gauge!("gpuaas_certificate_holders", &labels).set(holders);
            metrics::gauge!("gpuaas_issued_certificate_expiry_timestamp_seconds", &labels)
                .set(soonest);
        }
        Ok(())
    }

    /// Tries `change` on what we last read, so that having nothing to do costs no query.
    async fn change(
        &self,
        action: &str,
        change: impl Fn(&mut Hierarchy) -> Result<()>,
    ) -> Result<()> {
        let changed = |before: &Hierarchy| -> Result<Option<Hierarchy>> {
            let mut after = before.clone();
            change(&mut after)?;
            Ok(Some(after).filter(|after| after != before))
        };
        if changed(&self.present().hierarchy)?.is_none() {
            return Ok(());
        }
        let mut tx = self.db.begin().await?;
        if let Some(after) = changed(&hierarchy::lock(&mut tx).await?)? {
            hierarchy::save(&mut tx, &after).await?;
            let entry = mesh::audit::entry(Service::SiteManager, AuditKind::Change, action);
            store::audit::append(&self.db, &mut tx, &entry).await?;
            tracing::info!(action, "changed the CA");
        }
        tx.commit().await?;
        self.catch_up().await;
        Ok(())
    }
}
