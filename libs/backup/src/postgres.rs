//! One service's PostgreSQL database, by `COPY`. It needs no right beyond the service's own.

use anyhow::{Context, ensure};
use domain::Service;
use futures::TryStreamExt;
use sqlx::{AssertSqlSafe, Connection, PgConnection, migrate::Migrator, raw_sql};
use store::{KEY_IN_USE, hold, postgres::shared_migrations};

use crate::{
    Archive, BackupId,
    manifest::{Dump, Stored, Table},
};

/// Row-level security shows every tenant's rows under this setting. A standby may take its time.
const SETTINGS: &str = "SET gpuaas.tenant = '*'; SET DateStyle = ISO; SET statement_timeout = 0;
    SET idle_in_transaction_session_timeout = 0; SET client_min_messages = warning";

/// Each table with its stored columns, both as SQL. Those that begin with `_` are bookkeeping.
const TABLES: &str = r"
    SELECT c.oid::regclass::text, string_agg(quote_ident(attname), ', ' ORDER BY attnum)
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
    WHERE relkind = 'r' AND relnamespace = current_schema()::regnamespace AND relname NOT LIKE '\_%'
      AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
    GROUP BY 1 ORDER BY 1";

/// For all that would refuse or rewrite a row on its way in: how to lift it, and to put it back.
const GUARDS: &str = "
    WITH ours AS (SELECT oid, oid::regclass AS name, relforcerowsecurity FROM pg_class
                  WHERE relnamespace = current_schema()::regnamespace)
    SELECT format('ALTER TABLE %s %s', name, lift), format('ALTER TABLE %s %s', name, put_back)
    FROM (
        SELECT 1 AS turn, name, format('DROP CONSTRAINT %I', conname) AS lift,
            format('ADD CONSTRAINT %I %s', conname, pg_get_constraintdef(c.oid)) AS put_back
        FROM pg_constraint c JOIN ours ON conrelid = ours.oid WHERE contype = 'f'
        UNION ALL
        SELECT 2, name, format('DISABLE TRIGGER %I', tgname),
            format('ENABLE %s TRIGGER %I', CASE tgenabled WHEN 'A' THEN 'ALWAYS' END, tgname)
        FROM pg_trigger JOIN ours ON tgrelid = ours.oid WHERE NOT tgisinternal
        UNION ALL
        SELECT 3, name, 'NO FORCE ROW LEVEL SECURITY', 'FORCE ROW LEVEL SECURITY'
        FROM ours WHERE relforcerowsecurity
    ) AS guards ORDER BY turn";

/// The statements that drop what the migrations made. An extension's objects are its own.
const DROPS: &str = "
    SELECT format('DROP %s IF EXISTS %s CASCADE', kind, name) FROM (
        SELECT oid, 'TABLE' AS kind, oid::regclass::text AS name, relnamespace AS schema
        FROM pg_class WHERE relkind = 'r' AND relname <> $1
        UNION ALL
        SELECT oid, 'FUNCTION', oid::regprocedure::text, pronamespace FROM pg_proc
    ) AS ours
    WHERE schema = current_schema()::regnamespace
      AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = ours.oid AND deptype = 'e')";

/// From here on the connection sees the database as it is now.
pub async fn begin_snapshot(db: &mut PgConnection) -> anyhow::Result<()> {
    raw_sql(SETTINGS).execute(&mut *db).await?;
    raw_sql("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT 1").execute(db).await?;
    Ok(())
}

pub async fn dump(
    db: &mut PgConnection,
    (service, own): (Service, &Migrator),
    (archive, id): (&Archive, BackupId),
) -> anyhow::Result<Dump> {
    ensure!(has_tables(db).await?, "it is empty: the service has never run on it");
    let (shared, own) = (applied(db, &shared_migrations()).await?, applied(db, own).await?);
    let keys = sqlx::query_scalar(
        "SELECT substr(name, length($1) + 1) FROM secrets WHERE starts_with(name, $1)",
    );
    let sealing_keys = keys.bind(KEY_IN_USE).fetch_all(&mut *db).await?;

    let mut tables = Vec::new();
    for (name, columns) in sqlx::query_as::<_, (String, String)>(TABLES).fetch_all(&mut *db).await?
    {
        let mut writer = archive.write(id, format!("{service}.{name}"), &name);
        let copy = format!("COPY (SELECT {columns} FROM {name}) TO STDOUT");
        let mut rows = db.copy_out_raw(&copy).await?;
        // The server sends one row at a time.
        while let Some(row) = rows.try_next().await? {
            writer.push(&row, 1).await?;
        }
        tables.push(Table { columns, ..writer.finish().await? });
    }
    // A sequence has no snapshot, so by now it is beyond every row above.
    let sequences = sqlx::query_as(
        "SELECT quote_ident(sequencename), last_value FROM pg_sequences
         WHERE schemaname = current_schema() AND last_value IS NOT NULL",
    );
    let sequences = sequences.fetch_all(&mut *db).await?;
    raw_sql("COMMIT").execute(db).await?;
    Ok(Dump { service, schema: Stored::Postgres { shared, own, sequences }, sealing_keys, tables })
}

pub async fn has_tables(db: &mut PgConnection) -> anyhow::Result<bool> {
    Ok(sqlx::query(TABLES).fetch_optional(db).await?.is_some())
}

/// Builds the schema as it was then, and fills it. The service's next start migrates it further.
pub async fn load(
    db: &mut PgConnection,
    migrations: [(&Migrator, i64); 2],
    (tables, sequences): (&[Table], &[(String, i64)]),
    (archive, id): (&Archive, BackupId),
) -> anyhow::Result<()> {
    raw_sql(SETTINGS).execute(&mut *db).await?;
    let drops = sqlx::query_scalar(DROPS).bind(hold::NAME).fetch_all(&mut *db).await?;
    run_all(db, drops).await?;
    for (migrator, last) in migrations {
        migrator.run_direct(Some(last), &mut *db, false).await?;
    }

    let mut tx = db.begin().await?;
    let guards: Vec<(String, String)> = sqlx::query_as(GUARDS).fetch_all(&mut *tx).await?;
    let (lifts, put_backs): (Vec<_>, Vec<_>) = guards.into_iter().unzip();
    run_all(&mut tx, lifts).await?;
    for table @ Table { name, columns, rows, .. } in tables {
        // A migration may have put a first row there.
        run_all(&mut tx, vec![format!("DELETE FROM {name}")]).await?;
        let mut copy = tx.copy_in_raw(&format!("COPY {name} ({columns}) FROM STDIN")).await?;
        let mut parts = archive.parts_of(id, table);
        while let Some(part) = parts.try_next().await? {
            copy.send(part).await?;
        }
        let loaded = copy.finish().await.with_context(|| format!("in the table {name}"))?;
        ensure!(loaded == *rows, "the table {name} took {loaded} of its {rows} rows");
    }
    for (name, value) in sequences {
        sqlx::query("SELECT setval($1::regclass, $2)")
            .bind(name)
            .bind(value)
            .execute(&mut *tx)
            .await?;
    }
    run_all(&mut tx, put_backs).await?;
    tx.commit().await?;
    let names = Vec::from_iter(tables.iter().map(|table| &*table.name));
    run_all(db, vec![format!("ANALYZE {}", names.join(", "))]).await
}

async fn applied(db: &mut PgConnection, migrator: &Migrator) -> anyhow::Result<i64> {
    let last = format!("SELECT max(version) FROM {}", migrator.table_name);
    let last = sqlx::query_scalar(AssertSqlSafe(last)).fetch_one(db).await;
    last.context("it is not this service's, or is still being migrated")
}

/// The server quoted every name in these, and a backup is sealed.
async fn run_all(db: &mut PgConnection, statements: Vec<String>) -> anyhow::Result<()> {
    for statement in statements {
        raw_sql(AssertSqlSafe(statement)).execute(&mut *db).await?;
    }
    Ok(())
}
