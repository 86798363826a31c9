//! What administrators do. Another provider's site looks like none.

use domain::{Error, Grant, Result, SiteId, SiteProvider, page::Page};

use super::{Sites, unknown_site};
use crate::{
    model::{Otp, Site, State, Status},
    store::{Filter, lineages::Target},
};

pub(crate) struct NewSite {
    pub id: SiteId,
    pub name: String,
    pub provider: Option<SiteProvider>,
    pub fc_org: String,
}

impl Sites {
    pub(crate) async fn create(&self, grant: &Grant, new: NewSite) -> Result<Site> {
        let NewSite { id, name, provider, fc_org } = new;
        let status =
            Status::new(Otp::generate()?.seal(self.sealer(), &id)?, self.settings.otp_lifetime);
        let site = Site { id, name, provider: within(grant, provider)?, fc_org, status };
        match self.store.create(&site).await {
            // A 400, since existing clients expect one.
            Err(store::Error::Duplicate) => {
                Err(Error::invalid("site_id", format!("site {} already exists", site.id)))
            }
            created => Ok(created.map(|()| site)?),
        }
    }

    pub(crate) async fn get(&self, grant: &Grant, id: &SiteId) -> Result<Site> {
        let site = self.find(id).await?.site;
        check_visible(grant, &site).map(|()| site)
    }

    pub(crate) async fn list(
        &self,
        grant: &Grant,
        filter: Filter,
        page: &Page,
    ) -> Result<Vec<Site>> {
        let filter = Filter { provider: within(grant, filter.provider)?, ..filter };
        Ok(self.store.list(&filter, page).await?)
    }

    pub(crate) async fn roll(&self, grant: &Grant, id: &SiteId) -> Result<Site> {
        let otp = Otp::generate()?.seal(self.sealer(), id)?;
        self.change(id, |site, status| {
            status.roll(otp.clone(), self.settings.otp_lifetime);
            check_visible(grant, site)
        })
        .await
    }

    /// Returns how many certificates it revoked.
    pub(crate) async fn delete(&self, grant: &Grant, id: &SiteId) -> Result<u32> {
        let holder = self.get(grant, id).await?.identity().to_string();
        let revoke = || self.ca.revoke(Target::Holder(&holder), "the site was deleted");
        // Before, so that a crash leaves a site to delete again. After, for a handshake in between.
        let before = revoke().await?;
        self.store.delete(id).await?;
        Ok(before + revoke().await?)
    }

    /// The password, for as long as it can be used.
    pub(crate) fn usable_otp(&self, Site { id, status, .. }: &Site) -> Result<Option<Otp>> {
        let usable = status.state == State::AwaitHandshake && !status.has_expired();
        status
            .otp
            .as_ref()
            .filter(|_| usable)
            .map(|otp| Otp::open(self.sealer(), id, otp))
            .transpose()
    }
}

fn check_visible(grant: &Grant, site: &Site) -> Result<()> {
    let visible = grant.site_provider.is_none() || grant.site_provider == site.provider;
    if visible { Ok(()) } else { Err(unknown_site()) }
}

/// The provider that a request names, or else the caller's own.
fn within(grant: &Grant, named: Option<SiteProvider>) -> Result<Option<SiteProvider>> {
    match (&grant.site_provider, named) {
        (Some(own), Some(named)) if *own != named => {
            Err(Error::forbidden(format!("provider {named} is outside the caller's scope")))
        }
        (own, named) => Ok(named.or(own.clone())),
    }
}
