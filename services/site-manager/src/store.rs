//! What site-manager keeps. All but the sites themselves is always in PostgreSQL.

pub(crate) mod hierarchy;
pub(crate) mod inventory;
mod kubernetes;
pub(crate) mod lineages;
mod sites;

use domain::{SiteId, SiteProvider, page::Page};
use store::{Postgres, Result};

pub use self::{
    kubernetes::{CustomResources, KubernetesConfig},
    sites::Table,
};
use crate::model::{Site, State, Status};

pub static MIGRATIONS: sqlx::migrate::Migrator = sqlx::migrate!();

/// Waits for the database, and migrates it.
pub async fn connect(config: &store::Config) -> anyhow::Result<Postgres> {
    Postgres::connect(config, &MIGRATIONS).await
}

/// Where sites are kept.
#[tonic::async_trait]
pub trait SiteStore: Send + Sync {
    /// Tells this store from any other, so that a wrong setting cannot make every site look deleted.
    fn place(&self) -> String;

    /// All or nothing. Fails with [`store::Error::Duplicate`] if the id is taken.
    async fn create(&self, site: &Site) -> Result<()>;

    async fn get(&self, id: &SiteId) -> Result<Option<Stored>>;

    /// In the order of their ids.
    async fn list(&self, filter: &Filter, page: &Page) -> Result<Vec<Site>>;

    /// Fails with [`store::Error::Contended`] if the site has changed or gone since it was read.
    async fn update(&self, read: &Stored, status: &Status) -> Result<()>;

    /// Succeeds if there is no such site.
    async fn delete(&self, id: &SiteId) -> Result<()>;
}

/// A site as it was read.
#[derive(Clone, Debug)]
pub struct Stored {
    pub site: Site,
    /// Means something only to the store.
    pub version: String,
}

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub provider: Option<SiteProvider>,
    pub state: Option<State>,
}
