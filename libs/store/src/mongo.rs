//! MongoDB holds what is orchestrated. It must be a replica set; reads and writes are by majority.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, anyhow, ensure};
use domain::{Scope, Service, page::Page, time::Time};
use futures::TryStreamExt;
use mongodb::{
    Client, ClientSession, Collection, IndexModel,
    bson::{Binary, DateTime, Document, Timestamp, doc, oid::ObjectId, spec::BinarySubtype},
    error::UNKNOWN_TRANSACTION_COMMIT_RESULT,
    options::{ClientOptions, IndexOptions, ReadConcern, ReturnDocument, WriteConcern},
};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::{Semaphore, watch};

use crate::{
    Config, Database, Error, Result, Sealed, Sealer, Transaction,
    database::{Actions, note_sealing_key, wait_until_up},
    hold,
    idempotency::FirstAnswer,
    schema::Version,
};

/// The collection whose one document, of the same id, is the stored [`Version`].
pub const SCHEMA: &str = "schema";

/// The URL's database, for a tool that is no service. Nothing is dialled until it is used.
pub async fn open_database(url: &str, application_name: &str) -> anyhow::Result<mongodb::Database> {
    let mut options = parse(url).await?;
    options.app_name = Some(application_name.to_owned());
    database(options)
}

async fn parse(url: &str) -> anyhow::Result<ClientOptions> {
    ensure!(
        !url.starts_with("mongodb+srv:"),
        "mongodb+srv:// is not supported; list the members, as in mongodb://a,b,c/NAME"
    );
    // The parser's own message could quote the password.
    let mut options = (ClientOptions::parse(url).await.ok())
        .filter(|options| options.default_database.is_some())
        .ok_or_else(|| anyhow!("expected a mongodb:// URL with a database"))?;
    options.read_concern = Some(ReadConcern::majority());
    options.write_concern = Some(WriteConcern::majority());
    options.server_selection_timeout.get_or_insert(Duration::from_secs(5));
    // Together they bound how long calls wait on a member that has gone silent.
    options.connect_timeout.get_or_insert(Duration::from_secs(10));
    options.heartbeat_freq.get_or_insert(Duration::from_secs(5));
    Ok(options)
}

/// How a service connects.
pub(crate) async fn options(config: &Config) -> anyhow::Result<ClientOptions> {
    let mut options =
        parse(config.url.expose_secret()).await.context("bad setting `database.url`")?;
    options.app_name = options.default_database.as_deref().map(crate::application_name);
    options.max_pool_size = Some(config.max_connections.get());
    Ok(options)
}

fn database(options: ClientOptions) -> anyhow::Result<mongodb::Database> {
    Client::with_options(options)?.default_database().context("the URL names no database")
}

#[derive(Clone)]
pub struct Mongo {
    database: mongodb::Database,
    sealer: Arc<Sealer>,
    outbox_signal: watch::Sender<()>,
    /// The connections that [lone writes](Self::write_alone) may take.
    lone_writes: Arc<Semaphore>,
}

impl Mongo {
    /// Waits for the server, then creates the shared collections.
    pub async fn connect(config: &Config) -> anyhow::Result<Self> {
        let sealer = Arc::new(Sealer::new(config)?);
        let options = options(config).await?;
        let database = wait_until_up(|| async {
            // A client of its own for each try, since a restore waits until none is connected.
            let database = database(options.clone()).map_err(Error::broken)?;
            if !config.ignores_hold && is_held(&database).await? {
                database.client().clone().shutdown().await;
                return Err(hold::waiting());
            }
            Ok(database)
        });
        let database = database.await.context("bad setting `database.url`")?;

        let lone_writes = Semaphore::new(config.max_connections.get().div_ceil(2) as usize).into();
        let mongo = Self { database, sealer, outbox_signal: watch::Sender::new(()), lone_writes };
        wait_until_up(|| async {
            mongo.index("outbox", doc! { "consumer": 1, "position": 1 }).await?;
            mongo.expiring("first_answers").await?;
            note_sealing_key(&mongo).await
        })
        .await
        .context("bad setting `database.url`")?;
        mongo.warn_of_long_transactions().await;
        Ok(mongo)
    }

    /// Like [`Self::connect`], for the service that owns the database. It raises the stored version
    /// to `ours`, and fails if that is too new.
    pub async fn connect_at(config: &Config, ours: Version) -> anyhow::Result<Self> {
        let mongo = Self::connect(config).await?;
        let raise = doc! { "$max": { "version": ours.version, "floor": ours.floor } };
        let stored = mongo
            .collection::<Version>(SCHEMA)
            .find_one_and_update(doc! { "_id": SCHEMA }, raise)
            .upsert(true)
            .return_document(ReturnDocument::After)
            .await;
        ours.admit(stored.context("cannot read the schema's version")?.unwrap_or(ours))?;
        Ok(mongo)
    }

    /// Makes a write outside any transaction, to records that one may have locked.
    ///
    /// Such a write waits on the server and keeps its connection, while a transaction needs one anew
    /// for each statement. If the waiters had them all, it could never commit and let them go.
    pub async fn write_alone<T>(
        &self,
        write: impl IntoFuture<Output = mongodb::error::Result<T>>,
    ) -> Result<T> {
        let _connection = self.lone_writes.acquire().await.map_err(Error::broken)?;
        Ok(write.await?)
    }

    /// MongoDB does not notice that a client died: its transaction keeps its records locked until
    /// this limit ends it. Only an administrator can set that, and not every role may read it.
    async fn warn_of_long_transactions(&self) {
        const LIMIT: &str = "transactionLifetimeLimitSeconds";
        let admin = self.database.client().database("admin");
        if let Ok(reply) = admin.run_command(doc! { "getParameter": 1, LIMIT: 1 }).await
            && let Ok(seconds @ 16..) = reply.get_i32(LIMIT)
        {
            tracing::warn!(
                seconds,
                "set MongoDB's {LIMIT} to 15, or a crash stalls work this long"
            );
        }
    }

    pub fn collection<T: Send + Sync>(&self, name: &str) -> Collection<T> {
        self.database.collection(name)
    }

    /// Creates the collection too, which a transaction should not have to.
    pub async fn index(&self, collection: &str, keys: Document) -> Result<()> {
        self.create_index(collection, keys, IndexOptions::default()).await
    }

    /// Among the documents that match `among`, no two may share `keys`.
    pub async fn unique(&self, collection: &str, keys: Document, among: Document) -> Result<()> {
        let among = Some(among).filter(|filter| !filter.is_empty());
        let options = IndexOptions::builder().unique(true).partial_filter_expression(among).build();
        self.create_index(collection, keys, options).await
    }

    /// Each document is removed a while after the date in its `expires_at`.
    pub async fn expiring(&self, collection: &str) -> Result<()> {
        let options = IndexOptions::builder().expire_after(Duration::ZERO).build();
        self.create_index(collection, doc! { "expires_at": 1 }, options).await
    }

    async fn create_index(&self, name: &str, keys: Document, options: IndexOptions) -> Result<()> {
        let index = IndexModel::builder().keys(keys).options(options).build();
        self.collection::<Document>(name).create_index(index).await?;
        Ok(())
    }

    fn outbox(&self) -> Collection<Entry> {
        self.collection("outbox")
    }

    fn answers(&self) -> Collection<StoredAnswer> {
        self.collection("first_answers")
    }
}

async fn is_held(database: &mongodb::Database) -> Result<bool> {
    Ok(database.collection::<Document>(hold::NAME).find_one(doc! {}).await?.is_some())
}

pub fn date(time: Time) -> DateTime {
    DateTime::from_millis(time.timestamp_millis())
}

/// One page of what matches, in the order of `key`.
pub async fn paged<T: DeserializeOwned + Send + Sync>(
    collection: Collection<T>,
    mut filter: Document,
    key: &str,
    page: &Page,
) -> Result<Vec<T>> {
    let (beyond, direction) = if page.reversed { ("$lt", -1) } else { ("$gt", 1) };
    if !(page.reversed && page.after.is_empty()) {
        filter.insert(key, doc! { beyond: &page.after });
    }
    let found = collection.find(filter).sort(doc! { key: direction }).limit(page.fetch_limit());
    Ok(found.await?.try_collect().await?)
}

/// A filter for what `scope` may see, where the [`Owner`](domain::Owner) lies at the path `owner`.
pub fn owned_within(scope: &Scope, owner: &str) -> Document {
    let mut filter = Document::new();
    if let Some(tenant_id) = scope.tenant_id() {
        filter.insert(format!("{owner}.tenant_id"), tenant_id.as_str());
    }
    if let Some(project_ids) = scope.project_ids() {
        filter.insert(format!("{owner}.project_id"), doc! { "$in": project_ids });
    }
    filter
}

/// Run operations with `.session(tx.session())`.
pub struct Tx {
    session: ClientSession,
    actions: Actions,
}

impl Tx {
    pub fn session(&mut self) -> &mut ClientSession {
        &mut self.session
    }
}

impl Transaction for Tx {
    fn after_commit(&mut self, action: impl FnOnce() + Send + 'static) {
        self.actions.push(Box::new(action));
    }

    async fn commit(mut self) -> Result<()> {
        match self.session.commit_transaction().await {
            // It may have committed, so the work must not be started over.
            Err(error) if error.contains_label(UNKNOWN_TRANSACTION_COMMIT_RESULT) => {
                return Err(Error::Unavailable(error.into()));
            }
            known => known?,
        }
        self.actions.into_iter().for_each(|action| action());
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Entry {
    #[serde(rename = "_id")]
    id: ObjectId,
    position: Timestamp,
    consumer: Service,
    event: Binary,
}

#[derive(Serialize, Deserialize)]
struct StoredAnswer {
    #[serde(rename = "_id")]
    id: String,
    fingerprint: String,
    reply: Sealed,
    expires_at: Option<DateTime>,
}

#[derive(Deserialize)]
struct StoredSecret {
    value: Sealed,
}

impl Database for Mongo {
    type Tx = Tx;
    type Position = ObjectId;

    async fn begin(&self) -> Result<Tx> {
        let mut session = self.database.client().start_session().await?;
        session.start_transaction().read_concern(ReadConcern::snapshot()).await?;
        Ok(Tx { session, actions: Vec::new() })
    }

    fn sealer(&self) -> &Sealer {
        &self.sealer
    }

    async fn is_held(&self) -> Result<bool> {
        is_held(&self.database).await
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
        let entries = events.iter().map(|event| Entry {
            id: ObjectId::new(),
            // The server replaces an empty timestamp with its own, which only ever grows.
            position: Timestamp { time: 0, increment: 0 },
            consumer,
            event: Binary { subtype: BinarySubtype::Generic, bytes: event.clone() },
        });
        self.outbox().insert_many(entries).session(tx.session()).await?;
        Ok(())
    }

    async fn pending_events(
        &self,
        consumer: Service,
        limit: u32,
    ) -> Result<Vec<(ObjectId, Vec<u8>)>> {
        let outbox = self.outbox();
        let oldest = outbox
            .find(doc! { "consumer": consumer.name() })
            .sort(doc! { "position": 1 })
            .limit(limit.into())
            .batch_size(limit)
            .read_concern(ReadConcern::snapshot());
        Ok(oldest.await?.map_ok(|entry| (entry.id, entry.event.bytes)).try_collect().await?)
    }

    async fn remove_events(&self, entries: &[ObjectId]) -> Result<()> {
        self.outbox().delete_many(doc! { "_id": { "$in": entries } }).await?;
        Ok(())
    }

    async fn find_answer(&self, id: &str) -> Result<Option<FirstAnswer>> {
        // A twin's commit shows to transactions before a majority has it, and so before a majority
        // read would find its answer. So look locally, then wait until what we saw is safe.
        let answers = self.answers();
        let find = |concern| answers.find_one(doc! { "_id": id }).read_concern(concern);
        if find(ReadConcern::local()).await?.is_none() {
            return Ok(None);
        }
        Ok(find(ReadConcern::linearizable()).await?.map(|stored| FirstAnswer {
            id: stored.id,
            fingerprint: stored.fingerprint,
            reply: stored.reply,
            expires_at: stored.expires_at.map(|at| at.to_system_time().into()),
        }))
    }

    async fn save_answers(&self, tx: &mut Tx, answers: Vec<FirstAnswer>) -> Result<()> {
        let stored = |FirstAnswer { id, fingerprint, reply, expires_at }| {
            let expires_at = expires_at.map(date);
            StoredAnswer { id, fingerprint, reply, expires_at }
        };
        self.answers().insert_many(answers.into_iter().map(stored)).session(tx.session()).await?;
        Ok(())
    }

    async fn remove_answer(&self, answer: &FirstAnswer) -> Result<()> {
        let reply = mongodb::bson::serialize_to_bson(&answer.reply)?;
        self.answers().delete_one(doc! { "_id": &answer.id, "reply": reply }).await?;
        Ok(())
    }

    async fn keep_secret(&self, name: &str, candidate: Sealed) -> Result<Sealed> {
        let value = mongodb::bson::serialize_to_bson(&candidate)?;
        let kept = self
            .collection::<StoredSecret>("secrets")
            .find_one_and_update(doc! { "_id": name }, doc! { "$setOnInsert": { "value": value } })
            .upsert(true)
            .return_document(ReturnDocument::After)
            .await?;
        kept.map(|secret| secret.value).ok_or_else(|| Error::broken("an upsert returned nothing"))
    }
}
