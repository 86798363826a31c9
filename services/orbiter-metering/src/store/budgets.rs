//! Budgets, and the terms of prepaid credit.

use domain::{BudgetName, Scope, TenantId};
use sqlx::{PgExecutor, Row, types::Json};
use store::{Result, postgres::Tx};

use super::typed;
use crate::model::{budget::Budget, ledger::Books};

/// By name, so prepaid credit comes first.
pub async fn list(db: impl PgExecutor<'_>, tenant_id: &TenantId) -> Result<Vec<Budget>> {
    let query = sqlx::query("SELECT * FROM budgets WHERE tenant_id = $1 ORDER BY name");
    let mut budgets = Vec::new();
    for row in query.bind(tenant_id.as_str()).fetch_all(db).await? {
        let terms = row.try_get::<Json<_>, _>("terms")?.0;
        budgets.push(Budget { terms, depleted_at: row.try_get("depleted_at")? });
    }
    Ok(budgets)
}

/// False if there are none, or another replica is reviewing them just now.
pub async fn claim(tx: &mut Tx, books: &Books) -> Result<bool> {
    let query = sqlx::query(
        "SELECT FROM budgets WHERE tenant_id = $1
             AND name = (SELECT min(name) FROM budgets WHERE tenant_id = $1) FOR UPDATE SKIP LOCKED",
    );
    Ok(query.bind(books.tenant_id.as_str()).fetch_optional(&mut **tx).await?.is_some())
}

pub async fn put(tx: &mut Tx, books: &Books, budget: &Budget) -> Result<()> {
    sqlx::query(
        "INSERT INTO budgets VALUES ($1, $2, $3, $4)
         ON CONFLICT (tenant_id, name) DO UPDATE SET terms = $3, depleted_at = $4",
    )
    .bind(books.tenant_id.as_str())
    .bind(key(budget.terms.limit.name()))
    .bind(Json(&budget.terms))
    .bind(budget.depleted_at)
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// Without a name, the terms of prepaid credit.
pub async fn delete(tx: &mut Tx, books: &Books, name: Option<&BudgetName>) -> Result<()> {
    let query = sqlx::query("DELETE FROM budgets WHERE tenant_id = $1 AND name = $2");
    query.bind(books.tenant_id.as_str()).bind(key(name)).execute(&mut **tx).await?;
    Ok(())
}

/// The tenants that have any, unless they were deleted.
pub async fn tenants(db: impl PgExecutor<'_>) -> Result<Vec<Scope>> {
    let query = sqlx::query(
        "SELECT tenant_id FROM budgets EXCEPT SELECT tenant_id FROM closures WHERE project_id IS NULL",
    );
    query
        .fetch_all(db)
        .await?
        .iter()
        .map(|row| typed(row, "tenant_id").map(Scope::Tenant))
        .collect()
}

fn key(name: Option<&BudgetName>) -> &str {
    name.map_or("", BudgetName::as_str)
}
