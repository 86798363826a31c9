use domain::{Scope, TenantId};
use mesh::RepeatKey;
use prost::Message;
use proto::auth::v1::AuditEntry;
use sqlx::{
    FromRow, PgConnection, Postgres,
    postgres::{PgArguments, PgRow},
    query::{Query, QueryAs},
};
use store::{Database, Error, Result, Transaction, idempotency::once, postgres::Tx};
use tonic::Response;

use super::Store;

/// A transaction that reaches one scope and nothing else. Dropping it rolls it back.
pub struct Walled {
    pub(super) tx: Tx,
    pub(super) scope: Scope,
    pub(super) store: Store,
}

impl Store {
    pub async fn within(&self, scope: &Scope) -> Result<Walled> {
        self.wall(self.db().begin().await?, scope).await
    }

    /// Runs a handler's change at most once per key, as the start of a new epoch: changes to one
    /// tenant's identities and hierarchy thus take turns, and each voids the passports before it.
    pub async fn change<M, F>(
        &self,
        scope: &Scope,
        key: Option<&RepeatKey>,
        work: impl Fn(Walled) -> F,
    ) -> Result<Response<M>>
    where
        M: Message + Default,
        F: Future<Output = Result<(Walled, M)>>,
    {
        let walled_work = |tx| async {
            let mut db = self.wall(tx, scope).await?;
            db.begin_epoch().await?;
            work(db).await.map(|(db, reply)| (db.tx, reply))
        };
        let _turn = self.turns.take(scope.tenant_id()).await;
        once(self.db(), key, walled_work).await
    }

    pub(crate) async fn wall(&self, mut tx: Tx, scope: &Scope) -> Result<Walled> {
        raise_wall(&mut tx, scope).await?;
        Ok(Walled { tx, scope: scope.clone(), store: self.clone() })
    }
}

/// Holds until the transaction ends.
pub(super) async fn raise_wall(tx: &mut PgConnection, scope: &Scope) -> Result<()> {
    let query = sqlx::query("SELECT set_config('gpuaas.tenant', $1, true)");
    query.bind(scope.tenant_id().map_or("*", TenantId::as_str)).execute(tx).await?;
    Ok(())
}

impl Walled {
    pub async fn commit(self) -> Result<()> {
        self.tx.commit().await
    }

    /// Records what this transaction does, if and when it commits.
    pub(crate) async fn audit(&mut self, entry: &AuditEntry) -> Result<()> {
        store::audit::append(self.store.db(), &mut self.tx, entry).await
    }

    pub(crate) fn tx(&mut self) -> &mut Tx {
        &mut self.tx
    }

    /// A query whose `$1` is the scope's tenant, and `$2` its projects. Null means all of them.
    pub(super) fn select<T>(&self, sql: &'static str) -> QueryAs<'static, Postgres, T, PgArguments>
    where
        T: for<'row> FromRow<'row, PgRow>,
    {
        sqlx::query_as(sql).bind(self.scope.tenant_id().cloned()).bind(self.project_ids())
    }

    /// Like [`Self::select`], for a statement that returns nothing.
    pub(super) fn statement(&self, sql: &'static str) -> Query<'static, Postgres, PgArguments> {
        sqlx::query(sql).bind(self.scope.tenant_id().cloned()).bind(self.project_ids())
    }

    fn project_ids(&self) -> Option<Vec<String>> {
        self.scope.project_ids().map(|ids| ids.into_iter().map(String::from).collect())
    }

    /// Most things lie within one tenant, so a scope that names none is a handler's mistake.
    pub(super) fn tenant_id(&self) -> Result<TenantId> {
        self.scope.tenant_id().cloned().ok_or_else(|| Error::broken("the scope has no tenant"))
    }
}
