//! The queries.

pub mod accounts;
pub mod closures;
pub mod leases;
pub mod rate_cards;
pub mod reservations;

use std::str::FromStr;

use domain::{Scope, TenantId};
use sqlx::{Row, migrate::Migrator, postgres::PgRow};
use store::{Error, Result};

pub static MIGRATIONS: Migrator = sqlx::migrate!();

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
