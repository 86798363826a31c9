//! The records, their unique indexes, and the queries on them.

use domain::{DirectoryId, Scope, TenantId};
use mongodb::{
    bson::{Document, doc},
    options::ReturnDocument,
};
use reconcile::{Record, Records, Resource};
use store::{Error, Mongo, Result};

use crate::model::{Directory, IbAddress, LustreProject, Mapping, NodemapName};

#[derive(Clone)]
pub struct Store {
    pub db: Mongo,
    pub directories: Records<Directory, Mongo>,
    pub mappings: Records<Mapping, Mongo>,
}

impl Store {
    pub async fn open(config: &store::Config) -> anyhow::Result<Self> {
        let db = Mongo::connect(config).await?;
        let live = doc! { "resource.live": true };
        db.unique(Directory::KIND, doc! { "resource.tenant_id": 1 }, live).await?;
        for (kind, key) in [
            (Directory::KIND, "resource.layout.nodemap"),
            (Directory::KIND, "resource.layout.project"),
            (Mapping::KIND, "resource.place.address"),
        ] {
            db.unique(kind, doc! { key: 1 }, doc! { key: { "$exists": true } }).await?;
        }
        db.index(Directory::KIND, doc! { "resource.tenant_id": 1, "resource.live": -1 }).await?;
        db.index(Mapping::KIND, doc! { "resource.place.directory_id": 1 }).await?;
        let (directories, mappings) = (Records::open(&db).await?, Records::open(&db).await?);
        Ok(Self { db, directories, mappings })
    }

    /// The tenant's live directory, or else its latest.
    pub async fn directory_of(
        &self,
        scope: &Scope,
        tenant_id: &TenantId,
    ) -> Result<Option<Record<Directory>>> {
        if scope.tenant_id().is_some_and(|own| own != tenant_id) {
            return Ok(None);
        }
        let directories = self.directories.collection();
        let find = directories.find_one(doc! { "resource.tenant_id": tenant_id.as_str() });
        Ok(find.sort(doc! { "resource.live": -1, "progress.created_at": -1 }).await?)
    }

    /// Whether the nodemap is a tenant's, and not one of the site's own.
    pub(crate) async fn directory_behind(
        &self,
        nodemap: &NodemapName,
    ) -> Result<Option<DirectoryId>> {
        let filter = doc! { "resource.layout.nodemap": nodemap.as_str() };
        let found = self.directories.collection().find_one(filter).await?;
        Ok(found.map(|record| record.resource.directory_id))
    }

    /// Whether some machine has a place under this address.
    pub(crate) async fn is_placed(&self, address: IbAddress) -> Result<bool> {
        let filter = doc! { "resource.place.address": String::from(address) };
        Ok(self.mappings.collection().find_one(filter).await?.is_some())
    }

    pub(crate) async fn machines_placed_in(&self, directory_id: &DirectoryId) -> Result<u64> {
        let filter = doc! { "resource.place.directory_id": directory_id.as_str() };
        Ok(self.mappings.collection().count_documents(filter).await?)
    }

    /// No id is drawn twice, so a tenant never inherits another's usage.
    pub(crate) async fn draw_project(&self, first: LustreProject) -> Result<LustreProject> {
        let counters = self.db.collection::<Document>("counters");
        let counter = counters
            .find_one_and_update(doc! { "_id": "projects" }, doc! { "$inc": { "drawn": 1_i64 } })
            .upsert(true)
            .return_document(ReturnDocument::After)
            .await?;
        let id = i64::from(first.0) + counter.unwrap_or_default().get_i64("drawn")? - 1;
        // Lustre reserves the largest id.
        let id = u32::try_from(id).ok().filter(|&id| id < u32::MAX);
        id.map(LustreProject).ok_or_else(|| Error::broken("the project ids are used up"))
    }
}
