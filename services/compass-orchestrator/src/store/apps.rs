//! The queries of the app platform.

use domain::{AppId, AppVersion, InstanceId, NodeId, Owner, Scope, SecretId, TenantId, page::Page};
use futures::TryStreamExt;
use mongodb::{
    Collection,
    bson::{Document, doc},
};
use proto::apps::v1::InstanceState;
use reconcile::{Record, Records, Resource};
use store::{
    Mongo, Result,
    mongo::{Tx, owned_within},
};

use super::paged;
use crate::model::apps::{App, Artifact, Instance, Operation, Placement, Secret, Version};

const OWNER: &str = "resource.owner";
const VERSIONS: &str = "app_versions";

#[derive(Clone)]
pub struct Apps {
    pub catalog: Records<App, Mongo>,
    pub artifacts: Records<Artifact, Mongo>,
    pub secrets: Records<Secret, Mongo>,
    pub instances: Records<Instance, Mongo>,
    pub operations: Records<Operation, Mongo>,
    pub versions: Collection<Version>,
}

impl Apps {
    pub(super) async fn open(db: &Mongo) -> Result<Self> {
        let name = || doc! { "resource.owner.tenant_id": 1, "resource.owner.project_id": 1, "resource.name": 1 };
        let pinned = doc! { "resource.image": { "$type": "string" } };
        tokio::try_join!(
            db.unique(App::KIND, name(), doc! {}),
            db.unique(Secret::KIND, name(), doc! {}),
            db.unique(VERSIONS, doc! { "app_id": 1, "version": 1 }, doc! {}),
            db.unique(Artifact::KIND, doc! { "resource.app_id": 1, "resource.image": 1 }, pinned),
            db.unique(Instance::KIND, doc! { "resource.holds": 1 }, doc! { "resource.live": true }),
            db.index(Operation::KIND, doc! { "resource.instance_id": 1, "resource.end": 1 }),
        )?;
        db.index(Instance::KIND, doc! { "resource.owner.tenant_id": 1, "resource.live": 1 })
            .await?;
        let (catalog, artifacts, secrets, instances, operations) = tokio::try_join!(
            Records::open(db),
            Records::open(db),
            Records::open(db),
            Records::open(db),
            Records::open(db)
        )?;
        Ok(Self {
            catalog,
            artifacts,
            secrets,
            instances,
            operations,
            versions: db.collection(VERSIONS),
        })
    }

    /// One that the scope owns, or is entitled to.
    pub async fn app(&self, scope: &Scope, id: &AppId) -> Result<Option<Record<App>>> {
        Ok(self.catalog.get(id).await?.filter(|it| it.resource.is_open_to(scope)))
    }

    pub async fn list_apps(&self, scope: &Scope, page: &Page) -> Result<Vec<Record<App>>> {
        let mut entitled = doc! { "tenant_id": scope.tenant_id().map(TenantId::as_str) };
        if let Some(projects) = scope.project_ids() {
            entitled.insert(
                "$or",
                [doc! { "project_id": null }, doc! { "project_id": { "$in": projects } }]
                    .as_slice(),
            );
        }
        let open = doc! { "$or": [owned_within(scope, OWNER), { "resource.entitlements": { "$elemMatch": entitled } }] };
        paged(self.catalog.collection(), open, "_id", page).await
    }

    /// Its artifacts stay, so that a withdrawal still holds for the instances that outlast it.
    pub async fn delete_apps(&self, tx: &mut Tx, ids: &[&str]) -> Result<()> {
        self.catalog
            .collection()
            .delete_many(doc! { "_id": { "$in": ids } })
            .session(tx.session())
            .await?;
        Ok(self
            .versions
            .delete_many(doc! { "app_id": { "$in": ids } })
            .session(tx.session())
            .await
            .map(drop)?)
    }

    pub async fn version(&self, app: &App, version: &AppVersion) -> Result<Option<Version>> {
        Ok(self
            .versions
            .find_one(doc! { "app_id": app.id.as_str(), "version": version.as_str() })
            .await?)
    }

    pub async fn list_versions(&self, app: &App, page: &Page) -> Result<Vec<Version>> {
        paged(self.versions.clone(), doc! { "app_id": app.id.as_str() }, "_id", page).await
    }

    pub async fn artifact_of(
        &self,
        app_id: &AppId,
        image: &str,
    ) -> Result<Option<Record<Artifact>>> {
        let pinned = doc! { "resource.app_id": app_id.as_str(), "resource.image": { "$eq": image, "$type": "string" } };
        Ok(self.artifacts.collection().find_one(pinned).await?)
    }

    /// What is not released yet is its owner's alone to see.
    pub async fn list_artifacts(
        &self,
        scope: &Scope,
        app: &App,
        page: &Page,
    ) -> Result<Vec<Record<Artifact>>> {
        let mut filter = doc! { "resource.app_id": app.id.as_str() };
        if !app.is_owned_within(scope) {
            filter.insert("resource.stage", "Promoted");
        }
        paged(self.artifacts.collection(), filter, "_id", page).await
    }

    pub async fn secret(&self, scope: &Scope, id: &SecretId) -> Result<Option<Record<Secret>>> {
        Ok(self.secrets.get(id).await?.filter(|it| scope.covers(&it.resource.owner)))
    }

    pub async fn list_secrets(&self, scope: &Scope, page: &Page) -> Result<Vec<Record<Secret>>> {
        paged(self.secrets.collection(), owned_within(scope, OWNER), "_id", page).await
    }

    pub async fn delete_secret(&self, Secret { id, .. }: &Secret) -> Result<()> {
        Ok(self.secrets.collection().delete_one(doc! { "_id": id.as_str() }).await.map(drop)?)
    }

    /// One that the scope owns, or is attached to.
    pub async fn instance(
        &self,
        scope: &Scope,
        id: &InstanceId,
    ) -> Result<Option<Record<Instance>>> {
        Ok(self
            .instances
            .get(id)
            .await?
            .filter(|it| it.resource.projects_within(scope).next().is_some()))
    }

    pub async fn list_instances(
        &self,
        scope: &Scope,
        app_id: Option<&AppId>,
        state: InstanceState,
        page: &Page,
    ) -> Result<Vec<Record<Instance>>> {
        let mut filter = owned_within(scope, OWNER);
        if let Some(projects) = filter.remove("resource.owner.project_id") {
            let either = [
                doc! { "resource.owner.project_id": &projects },
                doc! { "resource.attached": projects },
            ];
            filter.insert("$or", either.as_slice());
        }
        if let Some(app_id) = app_id {
            filter.insert("resource.app_id", app_id.as_str());
        }
        if state != InstanceState::Unspecified {
            filter.insert("resource.state", i32::from(state));
        }
        paged(self.instances.collection(), filter, "_id", page).await
    }

    pub async fn live_instances(&self, scope: &Scope) -> Result<Vec<Record<Instance>>> {
        self.live(owned_within(scope, OWNER)).await
    }

    /// Those that have a container, a member or a key on any of these tenants' nodes.
    pub async fn instances_on(
        &self,
        nodes: &[(TenantId, NodeId)],
    ) -> Result<Vec<Record<Instance>>> {
        let (tenants, nodes): (Vec<_>, Vec<_>) =
            nodes.iter().map(|(tenant, node)| (tenant.as_str(), node.as_str())).unzip();
        let places = ["placement", "members", "keys"]
            .map(|it| doc! { format!("resource.{it}.host.node_id"): { "$in": &nodes } });
        self.live(doc! { "resource.owner.tenant_id": { "$in": tenants }, "$or": places.as_slice() })
            .await
    }

    /// What the node's other instances hold.
    pub async fn neighbours(&self, instance: &Instance) -> Result<Vec<Placement>> {
        let Some(own) = &instance.placement else { return Ok(Vec::new()) };
        let others = self
            .instances_on(&[(instance.owner.tenant_id.clone(), own.host.node_id.clone())])
            .await?;
        let others = others
            .into_iter()
            .filter(|it| it.resource.id != instance.id)
            .filter_map(|it| it.resource.placement);
        Ok(others.filter(|it| it.host.node_id == own.host.node_id).collect())
    }

    pub async fn has_namesake(&self, instance: &Instance) -> Result<bool> {
        Ok(!self.live(doc! { "resource.holds": instance.name_hold() }).await?.is_empty())
    }

    pub async fn list_operations(
        &self,
        instance: &Instance,
        page: &Page,
    ) -> Result<Vec<Record<Operation>>> {
        paged(
            self.operations.collection(),
            doc! { "resource.instance_id": instance.id.as_str() },
            "_id",
            page,
        )
        .await
    }

    /// Oldest first.
    pub async fn open_operations(
        &self,
        tx: &mut Tx,
        id: &InstanceId,
    ) -> Result<Vec<Record<Operation>>> {
        let (operations, open) = (
            self.operations.collection(),
            doc! { "resource.instance_id": id.as_str(), "resource.end": null },
        );
        let mut found = operations.find(open).sort(doc! { "_id": 1 }).session(tx.session()).await?;
        Ok(found.stream(tx.session()).try_collect().await?)
    }

    /// How many of a kind a project has. Instances that have ended do not count.
    pub async fn count<R: Resource>(
        &self,
        records: &Records<R, Mongo>,
        owner: &Owner,
    ) -> Result<u64> {
        let mut filter = owned_within(&Scope::Project(owner.clone()), OWNER);
        filter.insert("resource.live", doc! { "$ne": false });
        Ok(records.collection().count_documents(filter).await?)
    }

    pub async fn count_versions(&self, app: &App) -> Result<u64> {
        Ok(self.versions.count_documents(doc! { "app_id": app.id.as_str() }).await?)
    }

    pub async fn count_artifacts(&self, app_id: &AppId) -> Result<u64> {
        Ok(self
            .artifacts
            .collection()
            .count_documents(doc! { "resource.app_id": app_id.as_str() })
            .await?)
    }

    /// Deletes the apps, secrets, entitlements and attachments of a tenant or project that is going.
    pub async fn purge(&self, tx: &mut Tx, scope: &Scope) -> Result<()> {
        let (catalog, owned) = (self.catalog.collection(), owned_within(scope, OWNER));
        let apps: Vec<_> = catalog.find(owned.clone()).await?.try_collect().await?;
        self.delete_apps(tx, &Vec::from_iter(apps.iter().map(Record::id))).await?;
        self.secrets.collection().delete_many(owned).session(tx.session()).await?;

        let tenant_id = scope.tenant_id().map(TenantId::as_str);
        let mut entitled = doc! { "tenant_id": tenant_id };
        if let Some(projects) = scope.project_ids() {
            entitled.insert("project_id", doc! { "$in": &projects });
            let attached = doc! { "resource.attached": { "$in": projects } };
            let mut filter = doc! { "resource.owner.tenant_id": tenant_id };
            filter.extend(attached.clone());
            let detach = doc! { "$pull": attached, "$inc": { "version": 1_i64 } };
            self.instances.collection().update_many(filter, detach).session(tx.session()).await?;
        }
        let filter = doc! { "resource.entitlements": { "$elemMatch": &entitled } };
        let end =
            doc! { "$pull": { "resource.entitlements": entitled }, "$inc": { "version": 1_i64 } };
        Ok(catalog.update_many(filter, end).session(tx.session()).await.map(drop)?)
    }

    async fn live(&self, mut filter: Document) -> Result<Vec<Record<Instance>>> {
        filter.insert("resource.live", true);
        Ok(self.instances.collection().find(filter).await?.try_collect().await?)
    }
}
