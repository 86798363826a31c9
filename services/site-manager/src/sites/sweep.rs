//! What no request sets off: silence, a crash halfway, or a site removed behind our back.

use std::{collections::HashSet, convert::Infallible, sync::Arc, time::Duration};

use domain::{Identity, LineageId, Result, page::Page};
use tokio::time::sleep;

use super::Sites;
use crate::{
    model::Site,
    store::{
        Filter,
        lineages::{self, Target},
    },
};

const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// No request runs this long.
const HANDSHAKE: Duration = Duration::from_secs(45);

impl Sites {
    pub(crate) async fn sweep(self: Arc<Self>) -> Infallible {
        loop {
            sleep(self.settings.heartbeat.min(LONGEST_PAUSE)).await;
            for outcome in [self.sweep_sites().await, self.certifier.pass_on_revocations().await] {
                if let Err(error) = outcome {
                    tracing::warn!(error = domain::chain(&error), "cannot sweep the sites");
                }
            }
        }
    }

    async fn sweep_sites(&self) -> Result<()> {
        let alive = lineages::of_sites(self.ca.db.pool(), &self.store.place(), HANDSHAKE).await?;
        let (mut in_use, mut page) = (HashSet::new(), Page::parse(1000, "")?);
        loop {
            let sites = self.store.list(&Filter::default(), &page).await?;
            let (sites, next) = page.finish(sites, |site| site.id.to_string());
            for site in sites {
                self.note_silence(&site).await?;
                in_use.extend(site.status.lineage_id);
            }
            if next.is_empty() {
                break;
            }
            page = Page::parse(1000, &next)?;
        }
        for (lineage_id, holder) in alive.iter().filter(|(id, _)| !in_use.contains(id)) {
            self.revoke_orphan(lineage_id, holder).await?;
        }
        Ok(())
    }

    /// The API works this out as it reads. Storing it is for those who read the store itself.
    async fn note_silence(&self, site: &Site) -> Result<()> {
        let heartbeat = self.settings.heartbeat;
        if site.status.present_health(heartbeat) != site.status.health {
            self.change(&site.id, |_, status| {
                status.health = status.present_health(heartbeat);
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    async fn revoke_orphan(&self, lineage_id: &LineageId, holder: &str) -> Result<()> {
        let Some(Identity::Site(id)) = Identity::from_uri(holder) else { return Ok(()) };
        // Asked for by name, since a revocation cannot be undone and a list may have missed it.
        let present = self.store.get(&id).await?.and_then(|read| read.site.status.lineage_id);
        if present.as_ref() != Some(lineage_id) {
            tracing::info!(site_id = %id, "revoking certificates that no site claims");
            self.ca.revoke(Target::Lineage(lineage_id), "no site claims it").await?;
        }
        Ok(())
    }
}
