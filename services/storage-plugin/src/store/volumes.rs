use domain::{Owner, Scope, VolumeId, page::Page};
use mongodb::bson::{Document, doc};
use reconcile::{Record, Resource};
use store::{
    Mongo, Result,
    mongo::{Tx, owned_within, paged},
};

use super::{Store, all};
use crate::model::Volume;

pub(super) async fn prepare(db: &Mongo) -> Result<()> {
    let name =
        doc! { "resource.owner.tenant_id": 1, "resource.owner.project_id": 1, "resource.name": 1 };
    db.unique(Volume::KIND, name, doc! { "resource.live": true }).await
}

impl Store {
    /// One that the scope owns or was granted.
    pub(crate) async fn volume(
        &self,
        scope: &Scope,
        id: &VolumeId,
    ) -> Result<Option<Record<Volume>>> {
        Ok(self.volumes.get(id).await?.filter(|volume| volume.resource.is_visible_within(scope)))
    }

    /// Those that the scope owns or holds a grant on, even a deleted volume's.
    pub(crate) async fn live_volumes(&self, scope: &Scope) -> Result<Vec<Record<Volume>>> {
        all(&self.volumes, owned_or_granted(scope, Document::new())).await
    }

    pub(crate) async fn list_volumes(
        &self,
        scope: &Scope,
        page: &Page,
    ) -> Result<Vec<Record<Volume>>> {
        let filter = owned_or_granted(scope, doc! { "resource.removal": null });
        paged(self.volumes.collection(), filter, "_id", page).await
    }

    pub(crate) async fn count_volumes(&self, tx: &mut Tx, owner: &Owner) -> Result<u64> {
        let mut filter = owned_within(&Scope::Project(owner.clone()), "resource.owner");
        filter.insert("resource.live", true);
        Ok(self.volumes.collection().count_documents(filter).session(tx.session()).await?)
    }
}

/// `granted` is what else a granted volume must match.
fn owned_or_granted(scope: &Scope, mut granted: Document) -> Document {
    let mut filter = owned_within(scope, "resource.owner");
    if let Some(projects) = filter.remove("resource.owner.project_id") {
        granted.insert("resource.grants.project_id", &projects);
        filter.insert("$or", vec![doc! { "resource.owner.project_id": projects }, granted]);
    }
    filter.insert("resource.live", true);
    filter
}
