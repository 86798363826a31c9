//! A service's database as a tool sees it, and the hold that keeps the service away from it.

use anyhow::Context;
use domain::Service;
use mongodb::{
    bson::{Document, doc},
    options::ReadConcern,
};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, PgConnection, migrate::Migrator, raw_sql, types::Json};
use store::{
    application_name,
    hold::{Gap, NAME},
    schema::{Schema, Version},
};

use crate::{mongo, postgres};

const OUR_NAME: &str = "gpuaas backup";

pub struct Database {
    pub service: Service,
    pub(crate) link: Link,
}

pub(crate) enum Link {
    Postgres(PgConnection, &'static Migrator),
    Mongo(mongodb::Database, Version),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub gap: Gap,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    /// Any of the databases may be half loaded.
    Loading,
    Loaded,
    /// Nothing is left but to lift every hold.
    Accepted,
}

impl Database {
    pub async fn open(
        service: Service,
        schema: Schema,
        url: &SecretString,
    ) -> anyhow::Result<Self> {
        let open = async {
            anyhow::Ok(match schema {
                Schema::Postgres(own) => {
                    let connection =
                        store::postgres::connect_primary(url.expose_secret(), OUR_NAME);
                    Link::Postgres(connection.await?, own)
                }
                Schema::Mongo(ours) => {
                    let db = store::mongo::open_database(url.expose_secret(), OUR_NAME).await?;
                    db.run_command(doc! { "ping": 1 }).await?;
                    Link::Mongo(db, ours)
                }
            })
        };
        let link = open.await.with_context(|| format!("cannot open the database of {service}"))?;
        Ok(Self { service, link })
    }

    pub async fn hold(&mut self) -> anyhow::Result<Option<Hold>> {
        Ok(match &mut self.link {
            Link::Postgres(db, _) => {
                let exists = sqlx::query_scalar("SELECT to_regclass($1) IS NOT NULL").bind(NAME);
                if !exists.fetch_one(&mut *db).await? {
                    return Ok(None);
                }
                let read = sqlx::query_scalar(AssertSqlSafe(format!("SELECT hold FROM {NAME}")));
                read.fetch_optional(db).await?.map(|Json(hold)| hold)
            }
            Link::Mongo(db, _) => db.collection(NAME).find_one(doc! {}).await?,
        })
    }

    pub async fn set_hold(&mut self, hold: Hold) -> anyhow::Result<()> {
        match &mut self.link {
            Link::Postgres(db, _) => {
                // It holds nothing but times and a word, and so needs no quoting.
                let hold = serde_json::to_string(&hold)?;
                let replace = format!(
                    "CREATE TABLE IF NOT EXISTS {NAME} (hold jsonb NOT NULL);
                     DELETE FROM {NAME}; INSERT INTO {NAME} VALUES ('{hold}')"
                );
                raw_sql(AssertSqlSafe(replace)).execute(db).await?;
            }
            Link::Mongo(db, _) => {
                db.collection::<Hold>(NAME).replace_one(doc! {}, hold).upsert(true).await?;
            }
        }
        Ok(())
    }

    pub async fn lift_hold(&mut self) -> anyhow::Result<()> {
        match &mut self.link {
            Link::Postgres(db, _) => {
                raw_sql(AssertSqlSafe(format!("DROP TABLE IF EXISTS {NAME}"))).execute(db).await?;
            }
            Link::Mongo(db, _) => db.collection::<Document>(NAME).drop().await?,
        }
        Ok(())
    }

    /// Whether a replica of the service is connected. Each store shows a user its own connections.
    pub(crate) async fn is_in_use(&mut self) -> anyhow::Result<bool> {
        Ok(match &mut self.link {
            Link::Postgres(db, _) => {
                let query = sqlx::query_scalar(
                    "SELECT EXISTS (SELECT FROM pg_stat_activity
                     WHERE datname = current_database() AND starts_with(application_name, $1))",
                );
                query.bind(application_name("")).fetch_one(db).await?
            }
            Link::Mongo(db, _) => {
                let own = doc! { "$currentOp": { "allUsers": false, "idleConnections": true } };
                let serving = doc! { "$match": { "appName": application_name(db.name()) } };
                let admin = db.client().database("admin");
                let found = admin.aggregate([own, serving]).read_concern(ReadConcern::local());
                found.await?.advance().await?
            }
        })
    }

    pub(crate) async fn has_data(&mut self) -> anyhow::Result<bool> {
        match &mut self.link {
            Link::Postgres(db, _) => postgres::has_tables(db).await,
            Link::Mongo(db, _) => Ok(!mongo::collections(db).await?.is_empty()),
        }
    }
}
