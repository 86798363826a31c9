//! PostgreSQL holds what is counted.

mod commit;
mod hosts;
mod migrations;
mod relay;

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use domain::Service;
use secrecy::ExposeSecret;
use sqlx::{Connection, PgConnection, PgPool, migrate::Migrator, postgres::PgPoolOptions};
use tokio::sync::watch;

pub use self::migrations::shared_migrations;
use self::{hosts::Hosts, relay::Relay};
use crate::{
    Config, Database, Result, Sealed, Sealer, Transaction,
    database::{Actions, note_sealing_key, wait_until_up},
    hold,
    idempotency::FirstAnswer,
};

/// One connection to whichever of the URL's hosts is the primary, for a tool that is no service.
pub async fn connect_primary(url: &str, application_name: &str) -> anyhow::Result<PgConnection> {
    let hosts = Hosts::parse(url)?.map(|host| host.application_name(application_name));
    Ok(hosts.find_primary().await?.connection)
}

/// How a service connects.
pub(crate) fn hosts(config: &Config) -> anyhow::Result<Hosts> {
    let hosts = Hosts::parse(config.url.expose_secret()).context("bad setting `database.url`")?;
    Ok(hosts.map(|host| {
        let name = crate::application_name(host.get_database().unwrap_or(host.get_username()));
        host.application_name(&name).options([
            ("client_min_messages", "warning"),
            // Compiling a large sum takes longer than running it.
            ("jit", "off"),
            // Frees the rows that a frozen or cut-off replica has locked.
            ("idle_in_transaction_session_timeout", "15s"),
        ])
    }))
}

#[derive(Clone)]
pub struct Postgres {
    pool: PgPool,
    sealer: Arc<Sealer>,
    outbox_signal: watch::Sender<()>,
    _relay: Option<Arc<Relay>>,
}

impl Postgres {
    /// Waits for a primary, then applies the shared migrations and the service's own.
    pub async fn connect(config: &Config, own: &Migrator) -> anyhow::Result<Self> {
        let (sealer, hosts) = (Arc::new(Sealer::new(config)?), hosts(config)?);
        let primary = wait_until_up(|| async {
            let mut primary = hosts.find_primary().await?;
            if !config.ignores_hold && is_held(&mut primary.connection).await? {
                primary.connection.close().await?;
                return Err(hold::waiting());
            }
            Ok(primary)
        })
        .await;
        let mut primary = primary.context("bad setting `database.url`")?;
        migrations::apply(&shared_migrations(), &mut primary.connection)
            .await
            .context("cannot migrate the shared tables")?;
        migrations::apply(own, &mut primary.connection)
            .await
            .context("cannot migrate the database")?;

        let pool = PgPoolOptions::new()
            .max_connections(config.max_connections.get())
            .acquire_timeout(Duration::from_secs(5))
            .connect_lazy_with(hosts[primary.index].clone());
        let relay = if hosts.is_one_local_server() {
            primary.connection.close().await?;
            None
        } else {
            Some(Arc::new(Relay::start(hosts, primary, pool.clone())?))
        };
        let db = Self { pool, sealer, outbox_signal: watch::Sender::new(()), _relay: relay };
        wait_until_up(|| note_sealing_key(&db)).await?;
        Ok(db)
    }

    pub fn pool(&self) -> &PgPool {
        &self.pool
    }
}

async fn is_held(db: impl sqlx::PgExecutor<'_>) -> Result<bool> {
    let query = sqlx::query_scalar("SELECT to_regclass($1) IS NOT NULL");
    Ok(query.bind(hold::NAME).fetch_one(db).await?)
}

/// One field of every row, to bind as an array. With `unnest`, one statement then writes them all.
pub fn column<'a, Row, T>(rows: &'a [Row], field: impl Fn(&'a Row) -> T) -> Vec<T> {
    rows.iter().map(field).collect()
}

/// Run queries on `&mut *tx`.
pub struct Tx {
    inner: sqlx::Transaction<'static, sqlx::Postgres>,
    actions: Actions,
}

impl Deref for Tx {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        &self.inner
    }
}

impl DerefMut for Tx {
    fn deref_mut(&mut self) -> &mut PgConnection {
        &mut self.inner
    }
}

impl Transaction for Tx {
    fn after_commit(&mut self, action: impl FnOnce() + Send + 'static) {
        self.actions.push(Box::new(action));
    }

    async fn commit(self) -> Result<()> {
        commit::confirmed(self.inner).await?;
        self.actions.into_iter().for_each(|action| action());
        Ok(())
    }
}

impl Database for Postgres {
    type Tx = Tx;
    type Position = i64;

    async fn begin(&self) -> Result<Tx> {
        // In a task of its own: sqlx returns a connection to the pool with the transaction still
        // open if the caller gives up halfway through BEGIN.
        let pool = self.pool.clone();
        let begun = tokio::spawn(async move { pool.begin().await }).await;
        Ok(Tx { inner: begun.map_err(crate::Error::broken)??, actions: Vec::new() })
    }

    fn sealer(&self) -> &Sealer {
        &self.sealer
    }

    async fn is_held(&self) -> Result<bool> {
        is_held(&self.pool).await
    }

    fn outbox_signal(&self) -> &watch::Sender<()> {
        &self.outbox_signal
    }

    async fn append_events(
        &self,
        tx: &mut Tx,
        consumer: Service,
        events: &[Vec<u8>],
    ) -> Result<()> {
        sqlx::query(
            "INSERT INTO outbox (consumer, event)
             SELECT $1, event FROM unnest($2::bytea[]) WITH ORDINALITY AS e (event, n) ORDER BY n",
        )
        .bind(consumer.name())
        .bind(events)
        .execute(&mut **tx)
        .await?;
        Ok(())
    }

    async fn pending_events(&self, consumer: Service, limit: u32) -> Result<Vec<(i64, Vec<u8>)>> {
        let query = sqlx::query_as(
            "SELECT position, event FROM outbox WHERE consumer = $1 ORDER BY position LIMIT $2",
        );
        Ok(query.bind(consumer.name()).bind(i64::from(limit)).fetch_all(&self.pool).await?)
    }

    async fn remove_events(&self, entries: &[i64]) -> Result<()> {
        let query = sqlx::query("DELETE FROM outbox WHERE position = ANY($1)");
        query.bind(entries).execute(&self.pool).await?;
        Ok(())
    }

    async fn find_answer(&self, id: &str) -> Result<Option<FirstAnswer>> {
        // The lock is a write, and so waits for the standby. That may yet lack an answer which
        // shows here, if the wait of its own commit was cut short.
        let query = sqlx::query_as("SELECT * FROM first_answers WHERE id = $1 FOR KEY SHARE");
        Ok(query.bind(id).fetch_optional(&self.pool).await?)
    }

    async fn save_answers(&self, tx: &mut Tx, answers: Vec<FirstAnswer>) -> Result<()> {
        // Each new answer clears out a few expired ones, so the table needs no janitor.
        sqlx::query(
            "WITH cleared AS (
                 DELETE FROM first_answers WHERE id IN (
                     SELECT id FROM first_answers WHERE expires_at < now()
                     LIMIT 8 FOR UPDATE SKIP LOCKED))
             INSERT INTO first_answers
             SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::timestamptz[])",
        )
        .bind(column(&answers, |answer| answer.id.as_str()))
        .bind(column(&answers, |answer| answer.fingerprint.as_str()))
        .bind(column(&answers, |answer| &answer.reply))
        .bind(column(&answers, |answer| answer.expires_at))
        .execute(&mut **tx)
        .await?;
        Ok(())
    }

    async fn remove_answer(&self, answer: &FirstAnswer) -> Result<()> {
        let query = sqlx::query("DELETE FROM first_answers WHERE id = $1 AND reply = $2");
        query.bind(&answer.id).bind(&answer.reply).execute(&self.pool).await?;
        Ok(())
    }

    async fn keep_secret(&self, name: &str, candidate: Sealed) -> Result<Sealed> {
        let query = sqlx::query_scalar(
            "INSERT INTO secrets VALUES ($1, $2)
             ON CONFLICT (name) DO UPDATE SET name = excluded.name RETURNING value",
        );
        Ok(query.bind(name).bind(candidate).fetch_one(&self.pool).await?)
    }
}
