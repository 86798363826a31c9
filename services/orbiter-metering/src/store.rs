//! The queries.

pub mod accounts;
pub mod activity;
pub mod admission;
pub mod books;
pub mod budgets;
pub mod charges;
pub mod closures;
pub mod cluster_shares;
pub mod entries;
pub mod events;
pub mod outages;
pub mod overruns;
pub mod rate_cards;
pub mod records;
pub mod reservations;
pub mod storage_orders;
pub mod unattributed;
pub mod usage;

use std::str::FromStr;

use domain::{Scope, TenantId};
use sqlx::{Row, migrate::Migrator, postgres::PgRow};
use store::{Error, Result};

pub static MIGRATIONS: Migrator = sqlx::migrate!();

/// How many rows are in memory at a time, where there may be any number.
pub const BATCH: i64 = 2000;

/// Accounts and bills are per tenant, so a scope that names none is a handler's mistake.
fn tenant(scope: &Scope) -> Result<&str> {
    scope.tenant_id().map(TenantId::as_str).ok_or_else(|| Error::broken("the scope has no tenant"))
}

/// Reads a text column as the type that it was written from.
fn typed<T>(row: &PgRow, column: &str) -> Result<T>
where
    T: FromStr<Err: std::error::Error + Send + Sync + 'static>,
{
    row.try_get::<&str, _>(column)?.parse().map_err(Error::broken)
}

fn typed_optional<T>(row: &PgRow, column: &str) -> Result<Option<T>>
where
    T: FromStr<Err: std::error::Error + Send + Sync + 'static>,
{
    row.try_get::<Option<&str>, _>(column)?.map(str::parse).transpose().map_err(Error::broken)
}
