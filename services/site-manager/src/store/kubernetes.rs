//! Sites as `Site` custom resources.
//!
//! An object is created without its status, so the first one travels in an annotation until a
//! second write puts it in place. Whoever reads the site by its id finishes that, if need be.

mod client;
mod object;
mod preflight;

use std::{collections::BTreeMap, path::PathBuf};

use domain::{SiteId, page::Page};
use serde::Deserialize;
use store::{Database, Error, Postgres, Result};

use self::{
    client::{Client, Fault},
    object::Object,
};
use super::{Filter, SiteStore, Stored};
use crate::model::{Site, Status};

/// The `[kubernetes]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KubernetesConfig {
    pub namespace: String,
    /// In place of the pod's service account.
    pub kubeconfig: Option<PathBuf>,
}

impl Default for KubernetesConfig {
    fn default() -> Self {
        Self { namespace: "csm".into(), kubeconfig: None }
    }
}

pub struct CustomResources {
    client: Client,
    /// Only for its sealer.
    db: Postgres,
    place: String,
}

impl CustomResources {
    /// Waits for the API server, and fails unless sites can be kept there.
    pub async fn connect(config: &KubernetesConfig, db: &Postgres) -> anyhow::Result<Self> {
        let client = Client::new(config).await?;
        let namespace_uid = preflight::run(&client).await?;
        let place = format!("kubernetes/{}/{namespace_uid}", config.namespace);
        Ok(Self { client, db: db.clone(), place })
    }

    /// Leaves the object with its status in our form, and with no copy of the first one, which
    /// would bring a used OTP back if a restore lost the status.
    ///
    /// A clear OTP has to be stored once sealed, since sealing it again would look like a roll. And
    /// under a CRD that hides our fields this fails, before the site's certificates look unclaimed.
    async fn settle(&self, mut object: Object, site: Site) -> Result<Stored> {
        if !object.has_our_status() {
            object = self.write_status(&site.id, &object.version(), &site.status).await?;
        }
        if let Some(patch) = object.without_first_status() {
            object = self.client.patch(&site.id, &patch).await.map_err(Fault::of_change)?;
        }
        Ok(Stored { site, version: object.version() })
    }

    async fn write_status(&self, id: &SiteId, version: &str, status: &Status) -> Result<Object> {
        let change = Object::status_change(id, version, status);
        self.client.replace_status(id, &change).await.map_err(Fault::of_change)
    }

    async fn read(&self, id: &SiteId) -> Result<Option<Stored>> {
        let object = match self.client.get(id).await {
            Err(Fault::Absent) => return Ok(None),
            found => found?,
        };
        match object.site(self.db.sealer())? {
            Some(site) => self.settle(object, site).await.map(Some),
            None => Ok(None),
        }
    }
}

#[tonic::async_trait]
impl SiteStore for CustomResources {
    fn place(&self) -> String {
        self.place.clone()
    }

    async fn create(&self, site: &Site) -> Result<()> {
        let object = match self.client.create(&Object::new(site)).await {
            Err(Fault::Conflict) => return Err(Error::Duplicate),
            created => created?,
        };
        // The site is whole already.
        match self.settle(object, site.clone()).await {
            Ok(_) | Err(Error::Contended) => {}
            Err(error) => {
                let error = domain::chain(&error);
                tracing::warn!(site_id = %site.id, error, "cannot write a new site's status yet");
            }
        }
        Ok(())
    }

    async fn get(&self, id: &SiteId) -> Result<Option<Stored>> {
        store::retry(|| self.read(id)).await
    }

    /// Reads every object, since the API server neither starts from a name nor promises an order.
    async fn list(&self, filter: &Filter, page: &Page) -> Result<Vec<Site>> {
        let is_wanted = |site: &Site| {
            site.id.as_str() > page.after.as_str()
                && (filter.provider.is_none() || filter.provider == site.provider)
                && filter.state.is_none_or(|state| state == site.status.state)
        };
        let limit = usize::try_from(page.fetch_limit()).map_err(Error::broken)?;
        let (mut first, mut cursor) = (BTreeMap::new(), String::new());
        loop {
            let chunk = self.client.list(&cursor).await?;
            for object in chunk.items {
                let site = object.site(self.db.sealer())?.filter(is_wanted);
                first.extend(site.map(|site| (site.id.clone(), site)));
                if first.len() > limit {
                    first.pop_last();
                }
            }
            match chunk.metadata.continue_.filter(|next| !next.is_empty()) {
                Some(next) => cursor = next,
                None => return Ok(first.into_values().collect()),
            }
        }
    }

    async fn update(&self, read: &Stored, status: &Status) -> Result<()> {
        self.write_status(&read.site.id, &read.version, status).await.map(drop)
    }

    async fn delete(&self, id: &SiteId) -> Result<()> {
        match self.client.delete(id).await {
            Ok(()) | Err(Fault::Absent) => Ok(()),
            Err(fault) => Err(fault.into()),
        }
    }
}
