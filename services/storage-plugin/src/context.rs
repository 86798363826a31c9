use anyhow::ensure;
use domain::{Error, Result, Scope};

use crate::{
    config,
    drivers::{gateway::Gateways, lustre::Lustre, metering::Quotas},
    model::Guest,
    store::Store,
};

/// What the handlers and the loops work with.
pub struct Context {
    pub store: Store,
    pub(crate) policy: config::Storage,
    pub(crate) quotas: Box<dyn Quotas>,
    /// `None` on a site without Lustre.
    pub(crate) lustre: Option<Lustre>,
    pub(crate) gateways: Option<Gateways>,
}

impl Context {
    pub async fn open(
        config: &config::Config,
        quotas: impl Quotas + 'static,
    ) -> anyhow::Result<Self> {
        config.storage.validate()?;
        let (lustre, gateways) = crate::drivers::open(config)?;
        let store = Store::open(&config.database).await?;
        let directories = store.live_directories(&Scope::Platform).await?;
        ensure!(
            gateways.is_some() || !directories.iter().any(|it| it.resource.uses_gateway),
            "bad setting `nfs`: it is required while tenants who have used it remain"
        );
        Ok(Self {
            store,
            policy: config.storage.clone(),
            quotas: Box::new(quotas),
            lustre,
            gateways,
        })
    }

    /// For a record that has something on Lustre, and so cannot skip it.
    pub(crate) fn lustre(&self) -> Result<&Lustre> {
        self.lustre.as_ref().ok_or_else(|| Error::unavailable("Lustre is no longer configured"))
    }

    pub(crate) fn gateways(&self) -> Result<&Gateways> {
        self.gateways
            .as_ref()
            .ok_or_else(|| Error::unavailable("the NFS gateway is no longer configured"))
    }

    /// Whether an export may list one of these, or should.
    pub(crate) async fn may_be_exported(&self, guests: &[Guest]) -> Result<bool> {
        for guest in guests.iter().filter(|_| self.gateways.is_some()) {
            if self.store.uses_gateway(&guest.owner.tenant_id).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
