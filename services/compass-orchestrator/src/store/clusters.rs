use domain::{ClusterId, Owner, Scope, page::Page};
use futures::TryStreamExt;
use mongodb::bson::{Document, doc};
use reconcile::{Record, Resource};
use store::{
    Mongo, Result,
    mongo::{Tx, owned_within},
};

use super::{Store, paged};
use crate::model::{Chore, Cluster, Phase};

const OWNER: &str = "resource.owner";

pub(super) async fn prepare(db: &Mongo) -> Result<()> {
    let name =
        doc! { "resource.owner.tenant_id": 1, "resource.owner.project_id": 1, "resource.name": 1 };
    db.unique(Cluster::KIND, name, doc! { "resource.live": true }).await?;
    db.index(Cluster::KIND, doc! { "resource.owner.tenant_id": 1, "_id": 1 }).await
}

impl Store {
    pub async fn cluster(&self, scope: &Scope, id: &ClusterId) -> Result<Option<Record<Cluster>>> {
        Ok(self
            .clusters
            .get(id)
            .await?
            .filter(|it| scope.covers(&it.resource.owner) && !it.resource.hidden))
    }

    pub async fn list_clusters(&self, scope: &Scope, page: &Page) -> Result<Vec<Record<Cluster>>> {
        paged(
            self.clusters.collection(),
            within(scope, doc! { "resource.hidden": false }),
            "_id",
            page,
        )
        .await
    }

    /// It may be hidden.
    pub async fn cluster_named(
        &self,
        owner: &Owner,
        name: &str,
    ) -> Result<Option<Record<Cluster>>> {
        let filter = within(
            &Scope::Project(owner.clone()),
            doc! { "resource.name": name, "resource.live": true },
        );
        Ok(self.clusters.collection().find_one(filter).await?)
    }

    /// Hidden ones too.
    pub async fn unended_clusters(&self, scope: &Scope) -> Result<Vec<Record<Cluster>>> {
        let filter =
            within(scope, doc! { "resource.phase": { "$ne": <&str>::from(Phase::Ended) } });
        Ok(self.clusters.collection().find(filter).await?.try_collect().await?)
    }

    /// Deletes all that a cluster needs only while it runs, and one that nobody saw as a whole.
    pub async fn clear_away(&self, tx: &mut Tx, id: &ClusterId, is_hidden: bool) -> Result<()> {
        let chores = doc! { "_id": { "$in": [Chore::snapshots_of(id), Chore::jobs_of(id)] } };
        self.chores.collection().delete_many(chores).session(tx.session()).await?;
        self.observations().delete_one(doc! { "_id": id.as_str() }).session(tx.session()).await?;
        if is_hidden {
            self.clusters
                .collection()
                .delete_one(doc! { "_id": id.as_str() })
                .session(tx.session())
                .await?;
        }
        Ok(())
    }
}

fn within(scope: &Scope, mut filter: Document) -> Document {
    filter.extend(owned_within(scope, OWNER));
    filter
}
