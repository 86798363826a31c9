//! The gateway's one writer, and the patrol's timing. Each pass starts from the records and from
//! what the devices show, so a crash needs no handling of its own.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use domain::{Result, Scope};
use reconcile::{Claim, Outcome, Workflow};
use store::Mongo;

use super::{Step, patrol};
use crate::{
    Context,
    inspect::Books,
    model::{Duty, Served, Ticket},
};

/// Finds work whose wake-up was lost in a crash.
const BACKSTOP: Duration = Duration::from_secs(10);
/// However many reports ask for one.
const BETWEEN_ROUNDS: Duration = Duration::from_secs(1);

pub struct Duties {
    context: Arc<Context>,
    /// Rounds in a row that found drift.
    streak: AtomicU32,
}

impl Workflow for Duties {
    type Resource = Duty;
    type Database = Mongo;
    type Effect = Infallible;

    async fn step(&self, duty: &mut Duty, step: &mut Step) -> Result<Outcome> {
        let pause = match duty {
            Duty::Gateway => self.serve_tickets(&step.claim).await.map(|()| BACKSTOP)?,
            Duty::Patrol => self.patrol(&step.claim).await?,
        };
        Ok(Outcome::wait("work", pause))
    }

    fn deadline(&self, _: &Duty) -> Option<Duration> {
        None
    }

    /// A duty has no end: it tries again.
    fn fail(&self, _: &mut Duty, _: String, _: &mut Step) {}
}

impl Duties {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, streak: AtomicU32::new(0) }
    }

    async fn serve_tickets(&self, claim: &Claim) -> Result<()> {
        let store = &self.context.store;
        let queue = store.gateway_queue().await?;
        if queue.served.ticket >= queue.drawn {
            return Ok(());
        }
        let written = self.write_exports(claim, queue.drawn).await;
        let outcome = written.as_ref().map_err(|error| error.detail.as_str());
        claim.fence(async { Ok(store.note_served(outcome).await?) }).await?;
        written.map(drop)
    }

    async fn write_exports(&self, claim: &Claim, ticket: Ticket) -> Result<Served> {
        let books = Books::read(&self.context.store, &Scope::Platform).await?;
        let wanted = books.exports();
        let mut served = Served { ticket, ..Served::default() };
        for shown in self.context.gateways()?.write(claim, &wanted, &books.paths()).await? {
            served.note(&wanted, &shown);
        }
        Ok(served)
    }

    /// Returns how soon the next round is due. Drift is looked at again soon, and ever less often.
    async fn patrol(&self, claim: &Claim) -> Result<Duration> {
        let Context { store, policy, .. } = &*self.context;
        let every = match self.streak.load(Relaxed) {
            0 => policy.patrol_every,
            streak => policy.patrol_every.min(BETWEEN_ROUNDS * (1 << (streak - 1).min(16))),
        };
        let pause = store.schedule.due_in(Duty::Patrol.as_ref(), every).await?;
        if !pause.is_zero() {
            return Ok(pause);
        }
        store.schedule.begin(Duty::Patrol.as_ref()).await?;
        match patrol::walk(&self.context, claim).await {
            true => drop(self.streak.fetch_add(1, Relaxed)),
            false => self.streak.store(0, Relaxed),
        }
        Ok(BETWEEN_ROUNDS)
    }
}
