//! The records, their unique indexes, and the queries on them.

mod gateway;
mod usage;
mod volumes;

use domain::{DirectoryId, OrderId, Scope, Service, TenantId};
use futures::TryStreamExt;
use mongodb::{
    bson::{Document, doc},
    options::ReturnDocument,
};
use reconcile::{
    Record, Records, Resource,
    patrol::{Drifts, Schedule},
};
use store::{Error, Mongo, Result, mongo::Tx};

pub(crate) use self::usage::Metered;
use crate::model::{
    Admission, AdmissionPhase, Directory, Duty, IbAddress, LustreProject, Mapping, NodemapName,
    Volume,
};

#[derive(Clone)]
pub struct Store {
    pub db: Mongo,
    pub directories: Records<Directory, Mongo>,
    pub mappings: Records<Mapping, Mongo>,
    pub volumes: Records<Volume, Mongo>,
    pub admissions: Records<Admission, Mongo>,
    pub duties: Records<Duty, Mongo>,
    pub schedule: Schedule,
    pub drifts: Drifts,
}

impl Store {
    pub async fn open(config: &store::Config) -> anyhow::Result<Self> {
        let db = Mongo::connect_at(config, crate::SCHEMA).await?;
        let live = doc! { "resource.live": true };
        db.unique(Directory::KIND, doc! { "resource.tenant_id": 1 }, live).await?;
        for (kind, key) in [
            (Directory::KIND, "resource.layout.nodemap"),
            (Directory::KIND, "resource.layout.plot.project"),
            (Volume::KIND, "resource.plot.project"),
            (Mapping::KIND, "resource.place.address"),
        ] {
            db.unique(kind, doc! { key: 1 }, doc! { key: { "$exists": true } }).await?;
        }
        db.index(Directory::KIND, doc! { "resource.tenant_id": 1, "resource.live": -1 }).await?;
        db.index(Mapping::KIND, doc! { "resource.place.directory_id": 1 }).await?;
        let has_key = doc! { "resource.repeat_key": { "$type": "string" } };
        db.unique(Admission::KIND, doc! { "resource.repeat_key": 1 }, has_key).await?;
        db.index(Mapping::KIND, doc! { "resource.wish.tenant_id": 1 }).await?;
        volumes::prepare(&db).await?;
        usage::prepare(&db).await?;
        let duties = Records::open(&db).await?;
        for duty in [Duty::Gateway, Duty::Patrol] {
            match store::retry(|| duties.create(duty)).await {
                Ok(()) | Err(Error::Duplicate) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Self {
            directories: Records::open(&db).await?,
            mappings: Records::open(&db).await?,
            volumes: Records::open(&db).await?,
            admissions: Records::open(&db).await?,
            duties,
            schedule: Schedule::new(&db),
            drifts: Drifts::open(&db, Service::StoragePlugin).await?,
            db,
        })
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

    pub(crate) async fn live_directories(&self, scope: &Scope) -> Result<Vec<Record<Directory>>> {
        let mut filter = doc! { "resource.live": true };
        filter
            .extend(scope.tenant_id().map(|id| ("resource.tenant_id".into(), id.as_str().into())));
        all(&self.directories, filter).await
    }

    /// Those that a device may show in a nodemap or an export of the scope's tenant.
    pub(crate) async fn mappings_in_use(&self, scope: &Scope) -> Result<Vec<Record<Mapping>>> {
        let tenant =
            scope.tenant_id().map_or(doc! { "$type": "string" }, |id| doc! { "$eq": id.as_str() });
        let is_moving = doc! { "resource.phase": { "$nin": ["MAPPED", "UNMAPPED"] } };
        all(&self.mappings, doc! { "$or": [{ "resource.wish.tenant_id": tenant }, is_moving] })
            .await
    }

    /// False if the admission is no longer in that phase.
    pub(crate) async fn delete_admission(
        &self,
        tx: &mut Tx,
        id: &OrderId,
        phase: AdmissionPhase,
    ) -> Result<bool> {
        let filter = doc! { "_id": id.as_str(), "resource.phase": <&str>::from(phase) };
        let admissions = self.admissions.collection();
        Ok(admissions.delete_one(filter).session(tx.session()).await?.deleted_count == 1)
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

async fn all<R: Resource>(records: &Records<R, Mongo>, filter: Document) -> Result<Vec<Record<R>>> {
    Ok(records.collection().find(filter).batch_size(100_000).await?.try_collect().await?)
}
