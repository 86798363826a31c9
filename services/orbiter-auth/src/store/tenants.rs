use domain::{RealmName, Scope, TenantId, page::Page};
use reconcile::Record;
use sqlx::PgExecutor;
use store::{Error, Result, postgres::Tx};

use super::{Store, projects};
use crate::model::{Phase, Spec, Tenant};

impl Store {
    /// Records a request to onboard. The same request again changes nothing, unless the onboarding
    /// failed: then it starts over.
    pub async fn onboard(&self, tx: &mut Tx, spec: &Spec) -> Result<Record<Tenant>> {
        let Some(existing) = self.tenants.get_in(tx, &spec.tenant_id).await? else {
            return self.insert_tenant(tx, spec).await;
        };
        if let Some(field) = existing.resource.spec.difference(spec) {
            let detail =
                format!("tenant {} already exists, and differs in {field}", spec.tenant_id);
            return Err(domain::Error::conflict(detail).into());
        }
        if existing.resource.phase == Phase::Failed {
            let restart = |tenant: &mut Tenant| *tenant = Tenant::new(spec.clone());
            return self.tenants.update(tx, &existing, restart).await;
        }
        Ok(existing)
    }

    async fn insert_tenant(&self, tx: &mut Tx, spec: &Spec) -> Result<Record<Tenant>> {
        let holder = holder_of(&mut **tx, &spec.realm_name).await?;
        if holder.is_some_and(|holder| holder != spec.tenant_id) {
            let detail = format!("realm {} is already bound to another tenant", spec.realm_name);
            return Err(domain::Error::conflict(detail).into());
        }
        let record =
            self.tenants.insert(tx, Tenant::new(spec.clone())).await.map_err(Error::lost_race)?;
        projects::insert_missing(&mut **tx, &spec.tenant_id, &spec.projects).await?;
        Ok(record)
    }

    pub async fn tenant(&self, scope: &Scope, id: &TenantId) -> Result<Option<Record<Tenant>>> {
        if scope.tenant_id().is_some_and(|own| own != id) {
            return Ok(None);
        }
        self.tenants.get(id).await
    }

    pub async fn list_tenants(&self, scope: &Scope, page: &Page) -> Result<Vec<Record<Tenant>>> {
        let query = sqlx::query_as(
            "SELECT * FROM tenants WHERE id = coalesce($1, id) AND id > $2 ORDER BY id LIMIT $3",
        )
        .bind(scope.tenant_id().map(TenantId::as_str))
        .bind(&page.after)
        .bind(page.fetch_limit());
        Ok(query.fetch_all(self.db().pool()).await?)
    }

    /// The tenant that a realm is bound to. It takes no scope, being how a caller gets one.
    pub async fn tenant_of(&self, realm: &RealmName) -> Result<Option<TenantId>> {
        holder_of(self.db().pool(), realm).await
    }
}

async fn holder_of(db: impl PgExecutor<'_>, realm: &RealmName) -> Result<Option<TenantId>> {
    let query = sqlx::query_scalar("SELECT id FROM tenants WHERE realm_name = $1");
    let id: Option<String> = query.bind(realm.as_str()).fetch_optional(db).await?;
    id.map(TenantId::try_from).transpose().map_err(Error::broken)
}
