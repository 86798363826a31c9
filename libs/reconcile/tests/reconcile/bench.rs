//! A resource, and a workflow whose every step the test plays by hand.

use std::time::Duration;

use devstack::testing::{self, eventually};
use domain::{
    Service, TenantId,
    time::{self, Time},
};
use prost::Message;
use proto::{common::v1::PhaseEntry, events::v1::Event};
use reconcile::{
    Announcement, Claim, Outcome, Record, Records, Resource, Step, Workflow, storage::Storage,
};
use serde::{Deserialize, Serialize};
use sqlx::migrate::Migrator;
use store::{Mongo, Postgres, Sealer, Transaction, hold::Gap};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

pub const PATIENCE: Duration = Duration::from_secs(30);

pub trait Store: Storage {
    async fn new_url() -> String;

    async fn open(config: &store::Config) -> anyhow::Result<Self>;

    async fn resume(jobs: &Records<Job, Self>, gap: Gap) -> store::Result<()>;

    async fn new_config() -> store::Config {
        store::Config::new(Self::new_url().await, Sealer::generate_key().unwrap())
    }
}

impl Store for Mongo {
    async fn new_url() -> String {
        testing::mongodb().await
    }

    async fn open(config: &store::Config) -> anyhow::Result<Self> {
        Self::connect(config).await
    }

    async fn resume(jobs: &Records<Job, Self>, gap: Gap) -> store::Result<()> {
        jobs.resume(gap).await
    }
}

impl Store for Postgres {
    async fn new_url() -> String {
        testing::postgres().await
    }

    async fn open(config: &store::Config) -> anyhow::Result<Self> {
        let db = Self::connect(config, &Migrator::DEFAULT).await?;
        let table = "CREATE TABLE IF NOT EXISTS jobs (LIKE record_template INCLUDING ALL)";
        sqlx::query(table).execute(db.pool()).await?;
        Ok(db)
    }

    async fn resume(jobs: &Records<Job, Self>, gap: Gap) -> store::Result<()> {
        jobs.resume(gap).await
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: String,
    pub phase: Phase,
    pub note: String,
    pub limit: Option<Duration>,
    pub tenant_id: Option<TenantId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    New,
    Working,
    Ready,
    Undoing,
}

impl Job {
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), phase: Phase::New, note: String::new(), limit: None, tenant_id: None }
    }
}

impl Resource for Job {
    const KIND: &'static str = "jobs";
    const SERVICE: Service = Service::BaremetalManager;
    const CONSUMERS: &'static [Service] = &[Service::AlertRelay, Service::OrbiterMetering];

    type Id = str;

    fn id(&self) -> &str {
        &self.id
    }

    fn phase(&self) -> &'static str {
        match self.phase {
            Phase::New => "new",
            Phase::Working => "working",
            Phase::Ready => "ready",
            Phase::Undoing => "undoing",
        }
    }

    fn share(&self) -> Option<&TenantId> {
        self.tenant_id.as_ref()
    }

    fn announce(
        before: Option<&Self>,
        after: &Record<Self>,
    ) -> impl IntoIterator<Item = Announcement> {
        let kind = format!("job.{}", after.resource.phase());
        (before != Some(&after.resource)).then(|| Announcement::new(kind, &PhaseEntry::default()))
    }
}

/// What a step comes to. Its effects are further jobs to insert.
type Played = (Job, Vec<Job>, domain::Result<Outcome>);

/// A step under way, which lasts until the test ends it.
pub struct Turn {
    pub job: Job,
    pub effects: Vec<Job>,
    pub claim: Claim,
    reply: oneshot::Sender<Played>,
}

impl Turn {
    pub fn end(self, outcome: domain::Result<Outcome>) {
        self.reply.send((self.job, self.effects, outcome)).expect("the worker is still there");
    }

    pub fn enter(mut self, phase: Phase, outcome: Outcome) {
        self.job.phase = phase;
        self.end(Ok(outcome));
    }
}

struct Puppet<D: Storage> {
    jobs: Records<Job, D>,
    turns: mpsc::UnboundedSender<Turn>,
}

impl<D: Store> Workflow for Puppet<D> {
    type Resource = Job;
    type Database = D;
    type Effect = Job;

    async fn step(&self, job: &mut Job, step: &mut Step<Job>) -> domain::Result<Outcome> {
        let (reply, played) = oneshot::channel();
        let turn = Turn { job: job.clone(), effects: vec![], claim: step.claim.clone(), reply };
        let _ = self.turns.send(turn);
        let Ok((after, effects, outcome)) = played.await else {
            return std::future::pending().await;
        };
        *job = after;
        effects.into_iter().for_each(|effect| step.stage(effect));
        outcome
    }

    fn deadline(&self, job: &Job) -> Option<Duration> {
        job.limit
    }

    fn fail(&self, job: &mut Job, reason: String, _: &mut Step<Job>) {
        (job.phase, job.note) = (Phase::Undoing, reason);
    }

    async fn apply(&self, tx: &mut D::Tx, effect: &Job) -> store::Result<()> {
        self.jobs.insert(tx, effect.clone()).await.map(drop)
    }
}

/// One process's view of a database.
#[derive(Clone)]
pub struct Bench<D: Storage> {
    pub db: D,
    pub jobs: Records<Job, D>,
    config: store::Config,
}

/// A running loop.
pub struct Loop {
    pub turns: mpsc::UnboundedReceiver<Turn>,
    pub shutdown: CancellationToken,
    pub task: JoinHandle<anyhow::Result<()>>,
}

impl Loop {
    pub async fn turn(&mut self) -> Turn {
        timeout(PATIENCE, self.turns.recv()).await.expect("a step begins").expect("the loop runs")
    }
}

impl<D: Store> Bench<D> {
    pub async fn new() -> Self {
        Self::open(D::new_config().await).await
    }

    /// Another process on the same database.
    pub async fn replica(&self) -> Self {
        Self::open(self.config.clone()).await
    }

    async fn open(config: store::Config) -> Self {
        let db = D::open(&config).await.unwrap();
        Self { jobs: Records::open(&db).await.unwrap(), db, config }
    }

    /// Neither sweeps nor loses a claim within a test, so only a wake-up can move it.
    pub fn start(&self) -> Loop {
        let hour = Duration::from_secs(3600);
        self.start_with(hour, hour)
    }

    pub fn start_with(&self, claim: Duration, sweep: Duration) -> Loop {
        self.start_as(reconcile::Config { claim, sweep, ..Default::default() })
    }

    pub fn start_as(&self, config: reconcile::Config) -> Loop {
        let (sender, turns) = mpsc::unbounded_channel();
        let puppet = Puppet { jobs: self.jobs.clone(), turns: sender };
        let shutdown = CancellationToken::new();
        let running = reconcile::run(config, self.jobs.clone(), puppet, shutdown.clone());
        Loop { turns, shutdown, task: tokio::spawn(running) }
    }

    pub async fn insert(&self, job: Job) {
        let mut tx = self.db.begin().await.unwrap();
        self.jobs.insert(&mut tx, job).await.unwrap();
        tx.commit().await.unwrap();
    }

    /// Changes a job as a handler would.
    pub async fn note(&self, id: &str, note: &str) {
        let updated = store::retry(|| async {
            let mut tx = self.db.begin().await?;
            let before = self.jobs.get_in(&mut tx, id).await?.unwrap();
            self.jobs.update(&mut tx, &before, |job| job.note = note.into()).await?;
            tx.commit().await
        });
        updated.await.unwrap();
    }

    pub async fn get(&self, id: &str) -> Option<Record<Job>> {
        self.jobs.get(id).await.unwrap()
    }

    /// When the next record is due, within the hour, that no worker will hold until then.
    pub async fn next_due(&self) -> Option<Time> {
        let due = self.db.due::<Job>(time::now() + Duration::from_mins(50)).await.unwrap();
        due.iter().map(|due| due.at).min()
    }

    pub async fn reaches(&self, id: &str, phase: Phase) -> Record<Job> {
        let reached = || async { self.get(id).await.filter(|job| job.resource.phase == phase) };
        eventually("the job reaches its phase", reached).await
    }

    pub async fn pending(&self, consumer: Service) -> Vec<Event> {
        let entries = self.db.pending_events(consumer, 1000).await.unwrap();
        entries.iter().map(|(_, event)| Event::decode(&**event).unwrap()).collect()
    }

    /// The types of one job's events that have not been relayed yet.
    pub async fn events(&self, id: &str) -> Vec<String> {
        let events = self.pending(Service::AlertRelay).await.into_iter();
        events.filter(|event| event.resource_id == id).map(|event| event.r#type).collect()
    }
}
