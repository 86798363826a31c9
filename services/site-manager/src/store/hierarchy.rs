//! The one row that holds the CA.

use sqlx::{PgConnection, PgPool, types::Json};
use store::Result;

use crate::model::Hierarchy;

pub async fn version(db: &PgPool) -> Result<Option<i64>> {
    Ok(sqlx::query_scalar("SELECT version FROM authority").fetch_optional(db).await?)
}

pub async fn read(db: &PgPool) -> Result<(i64, Hierarchy)> {
    let query = sqlx::query_as("SELECT version, hierarchy FROM authority");
    let (version, Json(hierarchy)) = query.fetch_one(db).await?;
    Ok((version, hierarchy))
}

/// Of replicas that start together, the first wins.
pub async fn begin(db: &PgPool, hierarchy: &Hierarchy) -> Result<()> {
    sqlx::query("INSERT INTO authority (version, hierarchy) VALUES (0, $1) ON CONFLICT DO NOTHING")
        .bind(Json(hierarchy))
        .execute(db)
        .await?;
    Ok(())
}

pub async fn lock(tx: &mut PgConnection) -> Result<Hierarchy> {
    let query = sqlx::query_scalar("SELECT hierarchy FROM authority FOR UPDATE");
    let Json(hierarchy) = query.fetch_one(tx).await?;
    Ok(hierarchy)
}

pub async fn save(tx: &mut PgConnection, hierarchy: &Hierarchy) -> Result<()> {
    let query = sqlx::query("UPDATE authority SET hierarchy = $1");
    query.bind(Json(hierarchy)).execute(&mut *tx).await?;
    announce(tx).await
}

/// Makes every replica read again. The version follows the clock, so that it goes on rising after a
/// restore from backup.
pub async fn announce(tx: &mut PgConnection) -> Result<()> {
    sqlx::query(
        "UPDATE authority
         SET version = greatest(version + 1, (extract(epoch FROM now()) * 1000)::bigint)",
    )
    .execute(tx)
    .await?;
    Ok(())
}
