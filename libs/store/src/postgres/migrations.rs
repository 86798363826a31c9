//! Brings a database forward, and never back.

use sqlx::{AssertSqlSafe, PgConnection, migrate::Migrator};

use crate::schema::Version;

/// The tables that every service has. They go before its own, and are recorded apart from them.
pub fn shared_migrations() -> Migrator {
    let mut shared = sqlx::migrate!();
    shared.dangerous_set_table_name("_store_migrations");
    shared
}

/// Later migrations than ours may be there already, unless one has raised the floor above us.
pub(super) async fn apply(ours: &Migrator, connection: &mut PgConnection) -> anyhow::Result<()> {
    let mut tolerant = Migrator::with_migrations(ours.iter().cloned().collect());
    tolerant.set_ignore_missing(true).dangerous_set_table_name(ours.table_name.clone());
    // `run` cannot be shown to be `Send` on a borrowed connection.
    tolerant.run_direct(None, connection, false).await?;

    let listing = format!("SELECT version, description FROM {}", ours.table_name);
    let applied: Vec<(i64, String)> =
        sqlx::query_as(AssertSqlSafe(listing)).fetch_all(connection).await?;
    let stored = Version::after(applied.iter().map(|(version, name)| (*version, name.as_str())));
    Version::after(ours.iter().map(|it| (it.version, &*it.description))).admit(stored)
}
