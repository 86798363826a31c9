//! Following long work until it has settled.

mod board;

use std::time::Duration;

use anyhow::{Result, bail};
use domain::Code;
use mesh::retry::Failure as _;
use proto::common::v1::SetupState;
use tokio::time::{Instant, sleep_until, timeout_at};

use self::board::Board;
use crate::{
    failure::{self, Exit},
    output::counted,
    resource::Resource,
    session::Session,
    values,
};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const FIRST_LOOK: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, clap::Args)]
pub struct Wait {
    /// Return once the request is accepted
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    pub patience: Patience,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Patience {
    /// Stop waiting after this long, such as 20m. The work goes on
    #[arg(long, value_name = "SPAN", value_parser = values::span)]
    timeout: Option<Duration>,
}

/// How far a resource is from what was asked of it.
pub enum Outcome {
    Pending,
    Reached,
    Missed(String),
}

pub type Goal<R> = fn(&R) -> Outcome;

impl Outcome {
    pub fn once(is_reached: bool) -> Self {
        if is_reached { Self::Reached } else { Self::Pending }
    }

    /// For something that is to be set up on a device.
    pub fn of_setup(state: SetupState, reason: &str) -> Self {
        match state {
            SetupState::Pending => Self::Pending,
            SetupState::Active => Self::Reached,
            SetupState::Failed => Self::missed("it failed", reason),
            _ => Self::missed("it was deleted", reason),
        }
    }

    /// For work that has ended, and left `error` empty if it went well.
    pub fn unless(error: &str) -> Self {
        if error.is_empty() { Self::Reached } else { Self::Missed(error.to_owned()) }
    }

    /// For a resource that has come to rest in the wrong state.
    pub fn missed(what: &str, reason: &str) -> Self {
        Self::Missed(if reason.is_empty() { what.to_owned() } else { format!("{what}: {reason}") })
    }
}

impl Wait {
    /// Follows one resource, and prints it as it has ended up.
    pub async fn on<R: Resource>(self, session: &Session, one: R, goal: Goal<R>) -> Result<()> {
        let mut all = [one];
        let followed = self.follow(session, &mut all, goal).await;
        session.print(&all[0]).and(followed)
    }

    /// Prints them after a failure too, since a script needs the ids of those that it pays for.
    pub async fn on_all<R: Resource>(
        self,
        session: &Session,
        mut all: Vec<R>,
        goal: Goal<R>,
    ) -> Result<()> {
        let followed = self.follow(session, &mut all, goal).await;
        session.print_all(&all).and(followed)
    }

    async fn follow<R: Resource>(
        self,
        session: &Session,
        all: &mut [R],
        goal: Goal<R>,
    ) -> Result<()> {
        if self.no_wait {
            return Ok(());
        }
        follow(session, all, goal, self.patience.deadline()).await
    }
}

impl Patience {
    /// However short the timeout, there is time for one look at the resource.
    pub fn first_look(self) -> Option<Instant> {
        Some(self.deadline()?.max(Instant::now() + FIRST_LOOK))
    }

    pub fn deadline(self) -> Option<Instant> {
        Instant::now().checked_add(self.timeout?)
    }
}

/// Shows each phase and wait until none is pending, and fails if any has missed its goal.
pub async fn follow<R: Resource>(
    session: &Session,
    all: &mut [R],
    goal: Goal<R>,
    deadline: Option<Instant>,
) -> Result<()> {
    let is_pending = |it: &R| matches!(goal(it), Outcome::Pending);
    if !all.iter().any(is_pending) {
        return conclude(all, goal, session);
    }
    let (mut board, mut pause) = (Board::new(all, goal)?, FIRST_PAUSE);
    loop {
        board.update(all, goal)?;
        let pending = Vec::from_iter(all.iter().filter(|it| is_pending(it)));
        let Some(first) = pending.first() else { break };
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            let cause = format!("gave up waiting for {}", first.title());
            let next = format!("the work goes on; see `gpuaas {}`", R::LIST);
            bail!(Exit::TimedOut.because(cause).next(next));
        }
        sleep_until(deadline.into_iter().fold(Instant::now() + pause, Instant::min)).await;
        pause = LONGEST_PAUSE.min(pause * 5 / 4);
        // An API that hangs must not hold the command beyond its deadline.
        let Some(refreshed) = within(deadline, R::refresh(session, &pending)).await else {
            continue;
        };
        match refreshed {
            Ok(fresh) => {
                let stale = all.iter_mut().filter(|it| is_pending(it));
                stale.zip(fresh).for_each(|(stale, fresh)| *stale = fresh);
            }
            // The work does not depend on our seeing it.
            Err(error) if is_passing(&error) => board.warn(&failure::causes(&error)),
            Err(error) => return Err(error),
        }
    }
    conclude(all, goal, session)
}

/// `None` if the deadline passes first.
pub async fn within<T>(deadline: Option<Instant>, work: impl Future<Output = T>) -> Option<T> {
    match deadline {
        Some(deadline) => timeout_at(deadline, work).await.ok(),
        None => Some(work.await),
    }
}

fn is_passing(error: &anyhow::Error) -> bool {
    let class = error.downcast_ref().map(client::Error::class);
    matches!(class, Some(Code::Unavailable | Code::RateLimited))
}

fn conclude<R: Resource>(all: &[R], goal: Goal<R>, session: &Session) -> Result<()> {
    let mut missed = all.iter().filter_map(|it| match goal(it) {
        Outcome::Missed(why) => Some(format!("{}: {why}", it.title())),
        _ => None,
    });
    let Some(first) = missed.next() else { return Ok(()) };
    let cause = match missed.count() {
        0 => first,
        more => format!("{first}; likewise {} more", counted(more, R::NOUN)),
    };
    let next = format!("see what happened with `gpuaas trace {}`", session.correlation);
    bail!(Exit::Failed.because(cause).next(next))
}
