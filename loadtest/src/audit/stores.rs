//! Reads the services' databases directly, knowing nothing of their tables.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use mongodb::{
    bson::{Bson, Document, doc},
    options::{ClientOptions, ReadConcern, WriteConcern},
};
use serde_json::Value;
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::site::Site;

/// Every row and document as JSON, with bytes in hexadecimal, under `SERVICE.TABLE`.
pub type Dump = BTreeMap<String, Vec<Value>>;

/// Where each service keeps its records.
pub struct Stores {
    urls: BTreeMap<String, String>,
    mongo: mongodb::Client,
}

impl Stores {
    pub async fn locate(site: &Site) -> Result<Self> {
        let mut urls = BTreeMap::<String, String>::new();
        // The children come in order, so a service comes before its further replicas.
        for child in site.manifest.pids.keys() {
            if let Ok(settings) = site.settings(child)
                && let Some(url) = settings["database"]["url"].as_str()
                && !urls.values().any(|known| known == url)
            {
                urls.insert(child.clone(), url.to_owned());
            }
        }
        let url = urls.values().find(|url| is_mongo(url)).context("no service uses MongoDB")?;
        let mut options = ClientOptions::parse(url).await?;
        options.read_concern = Some(ReadConcern::majority());
        options.write_concern = Some(WriteConcern::majority());
        options.server_selection_timeout = Some(Duration::from_secs(5));
        Ok(Self { mongo: mongodb::Client::with_options(options)?, urls })
    }

    pub fn mongo(&self, service: &str) -> Result<mongodb::Database> {
        let address = self.url(service)?.split('?').next().unwrap_or_default();
        Ok(self.mongo.database(address.rsplit('/').next().unwrap_or_default()))
    }

    pub fn mongo_admin(&self) -> mongodb::Database {
        self.mongo.database("admin")
    }

    /// Sees every tenant's rows. Row-level security would otherwise hide them without a word.
    pub async fn postgres(&self, service: &str) -> Result<PgConnection> {
        let mut connection = PgConnection::connect(self.url(service)?).await?;
        let every_tenant = sqlx::query("SELECT set_config('gpuaas.tenant', '*', false)");
        every_tenant.execute(&mut connection).await?;
        Ok(connection)
    }

    /// Every write that MongoDB remembers, of documents that are gone too.
    pub async fn oplog(&self) -> Result<Vec<Value>> {
        dump_collection(&self.mongo.database("local"), "oplog.rs").await
    }

    pub async fn dump(&self) -> Result<Dump> {
        let mut dump = Dump::new();
        for (service, url) in &self.urls {
            let tables = if is_mongo(url) {
                dump_mongo(&self.mongo(service)?).await
            } else {
                dump_postgres(self.postgres(service).await?).await
            };
            let tables = tables.with_context(|| format!("cannot read {service}'s database"))?;
            dump.extend(tables.into_iter().map(|(name, rows)| (format!("{service}.{name}"), rows)));
        }
        Ok(dump)
    }

    fn url(&self, service: &str) -> Result<&str> {
        self.urls
            .get(service)
            .map(String::as_str)
            .with_context(|| format!("{service} has no store"))
    }
}

fn is_mongo(url: &str) -> bool {
    url.starts_with("mongodb")
}

async fn dump_mongo(database: &mongodb::Database) -> Result<Dump> {
    let mut dump = Dump::new();
    for name in database.list_collection_names().await? {
        let documents = dump_collection(database, &name).await?;
        dump.insert(name, documents);
    }
    Ok(dump)
}

async fn dump_collection(database: &mongodb::Database, name: &str) -> Result<Vec<Value>> {
    let documents = database.collection::<Document>(name).find(doc! {}).await?;
    Ok(documents.map_ok(|it| json(it.into())).try_collect().await?)
}

/// Every key in the edge's Redis, with its value.
pub async fn dump_redis(site: &Site) -> Result<BTreeMap<String, String>> {
    let url = site.settings("edge")?["redis"]["url"].take();
    let client = redis::Client::open(url.as_str().context("the edge has no Redis")?)?;
    let patient = redis::AsyncConnectionConfig::new().set_response_timeout(None);
    let mut redis = client.get_multiplexed_async_connection_with_config(&patient).await?;
    let mut dump = BTreeMap::new();
    for key in redis::cmd("KEYS").arg("*").query_async::<Vec<String>>(&mut redis).await? {
        // A value that is no string fails the dump, and so cannot be overlooked.
        let value: Option<Vec<u8>> = redis::cmd("GET").arg(&key).query_async(&mut redis).await?;
        dump.insert(key, String::from_utf8_lossy(&value.unwrap_or_default()).into_owned());
    }
    Ok(dump)
}

async fn dump_postgres(mut connection: PgConnection) -> Result<Dump> {
    let names = "SELECT tablename::text FROM pg_tables WHERE schemaname = 'public'";
    let mut dump = Dump::new();
    for name in sqlx::query_scalar::<_, String>(names).fetch_all(&mut connection).await? {
        let rows = AssertSqlSafe(format!(r#"SELECT to_jsonb(row) FROM "{name}" AS row"#));
        dump.insert(name, sqlx::query_scalar(rows).fetch_all(&mut connection).await?);
    }
    connection.close().await?;
    Ok(dump)
}

pub(crate) fn json(bson: Bson) -> Value {
    match bson {
        Bson::Null => Value::Null,
        Bson::Boolean(flag) => flag.into(),
        Bson::Int32(number) => number.into(),
        Bson::Int64(number) => number.into(),
        Bson::Double(number) => number.into(),
        Bson::String(text) => text.into(),
        Bson::Binary(binary) => hex::encode(binary.bytes).into(),
        Bson::Array(items) => items.into_iter().map(json).collect(),
        Bson::Document(fields) => fields.into_iter().map(|(key, it)| (key, json(it))).collect(),
        other => other.to_string().into(),
    }
}
