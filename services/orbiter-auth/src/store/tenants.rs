use domain::{RealmName, Scope, TenantId, page::Page};
use mesh::RepeatKey;
use proto::auth::v1 as api;
use reconcile::Record;
use sqlx::PgExecutor;
use store::{Error, Result, idempotency::once, postgres::Tx};
use tonic::Response;

use super::{Store, Walled};
use crate::model::{Phase, Spec, Tenant, default_org, view};

impl Store {
    /// Records a request to onboard. The same request again changes nothing, unless the onboarding
    /// failed: then it starts over.
    pub async fn onboard(
        &self,
        spec: &Spec,
        key: Option<&RepeatKey>,
    ) -> Result<Response<api::Tenant>> {
        let onboard = |mut tx: Tx| async move {
            // Before the wall goes up, since the holder would be on its other side.
            let holder = holder_of(&mut *tx, &spec.realm_name).await?;
            let mut db = self.wall(tx, &Scope::Tenant(spec.tenant_id.clone())).await?;
            let tenant = match self.tenants.get_in(&mut db.tx, &spec.tenant_id).await? {
                Some(existing) => db.onboard_again(existing, spec).await?,
                None if holder.is_some() => {
                    let detail =
                        format!("realm {} is already bound to another tenant", spec.realm_name);
                    return Err(domain::Error::conflict(detail).into());
                }
                None => db.insert_tenant(spec).await?,
            };
            Ok((db.tx, view(&tenant)))
        };
        once(self.db(), key, onboard).await
    }

    /// The tenant that a realm is bound to. It takes no scope, being how a caller gets one.
    pub async fn tenant_of(&self, realm: &RealmName) -> Result<Option<TenantId>> {
        holder_of(self.db().pool(), realm).await
    }
}

impl Walled {
    async fn insert_tenant(&mut self, spec: &Spec) -> Result<Record<Tenant>> {
        let inserted = self.store.tenants.insert(&mut self.tx, Tenant::new(spec.clone())).await;
        let record = inserted.map_err(Error::lost_race)?;
        self.insert_organization(&default_org(), "Default").await?;
        self.insert_projects(&spec.projects, None).await?;
        Ok(record)
    }

    async fn onboard_again(
        &mut self,
        existing: Record<Tenant>,
        spec: &Spec,
    ) -> Result<Record<Tenant>> {
        let tenant = &existing.resource;
        if tenant.deletion.is_some() {
            return Err(tenant.wrong_state("onboarded again").into());
        }
        if let Some(field) = tenant.spec.difference(spec) {
            let detail =
                format!("tenant {} already exists, and differs in {field}", spec.tenant_id);
            return Err(domain::Error::conflict(detail).into());
        }
        if tenant.phase != Phase::Failed {
            return Ok(existing);
        }
        let restart = |tenant: &mut Tenant| *tenant = Tenant::new(spec.clone());
        self.store.tenants.update(&mut self.tx, &existing, restart).await
    }

    pub async fn tenant(&mut self, id: &TenantId) -> Result<Option<Record<Tenant>>> {
        let query = self.select("SELECT * FROM tenants WHERE id = coalesce($1, id) AND id = $3");
        Ok(query.bind(id).fetch_optional(&mut *self.tx).await?)
    }

    pub async fn tenants(&mut self, page: &Page) -> Result<Vec<Record<Tenant>>> {
        let query = self.select(
            "SELECT * FROM tenants WHERE id = coalesce($1, id) AND id > $3 ORDER BY id LIMIT $4",
        );
        Ok(query.bind(&page.after).bind(page.fetch_limit()).fetch_all(&mut *self.tx).await?)
    }

    /// Changes the scope's own tenant. A change that changes nothing makes no new version.
    pub async fn update_tenant(
        &mut self,
        change: impl FnOnce(&mut Tenant) -> domain::Result<()>,
    ) -> Result<Record<Tenant>> {
        let id = self.tenant_id()?;
        let before = self.store.tenants.get_in(&mut self.tx, &id).await?;
        let before = before.ok_or_else(|| domain::Error::not_found("tenant", id))?;
        let mut after = before.resource.clone();
        change(&mut after)?;
        if after == before.resource {
            return Ok(before);
        }
        self.store.tenants.update(&mut self.tx, &before, |tenant| *tenant = after).await
    }

    /// Not even the platform adds to a tenant that is on its way out.
    pub(super) async fn ensure_tenant_stays(&mut self) -> Result<()> {
        let Some(id) = self.scope.tenant_id().cloned() else { return Ok(()) };
        match self.tenant(&id).await? {
            Some(tenant) if tenant.resource.deletion.is_none() => Ok(()),
            Some(tenant) => Err(tenant.resource.wrong_state("added to").into()),
            None => Err(domain::Error::not_found("tenant", id).into()),
        }
    }
}

async fn holder_of(db: impl PgExecutor<'_>, realm: &RealmName) -> Result<Option<TenantId>> {
    let query = sqlx::query_scalar("SELECT id FROM tenants WHERE realm_name = $1");
    Ok(query.bind(realm).fetch_optional(db).await?)
}
