//! Lets callers who come at the same time share one query or one commit.
//!
//! A store charges mostly by the round trip and by the flush of its journal, and little by the
//! record. A lone caller waits for nobody, and batches grow with the load.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout, timeout_at},
};

use crate::{Error, Result};

const MAX_ITEMS: usize = 256;
const MAX_WAITING: usize = 8192;
/// A batch that takes longer may be stuck on a lock, so the next one starts beside it.
const PATIENCE: Duration = Duration::from_millis(250);

/// Unhurried batches may follow each other at once, this many in a row. From then on each waits
/// for its slot, or until it is large enough to be worth its round trip.
const BURST: u32 = 32;
const SLOT: Duration = Duration::from_millis(100);
const LARGE_ENOUGH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// A user is waiting, so a batch starts as soon as the last has ended.
    Urgent,
    /// Under a steady load, callers wait a moment for company. That leaves the store to the urgent.
    Unhurried,
}

/// Work that costs less when done for many at once.
pub trait Batch: Send + Sync + 'static {
    type Item: Send + Sync + 'static;
    type Answer: Send + 'static;

    /// Answers every item, in order. An error must leave nothing done: unless the store is
    /// unavailable, the batch is then halved until the item at fault stands alone.
    fn run(&self, items: &[Self::Item]) -> impl Future<Output = Result<Vec<Self::Answer>>> + Send;
}

type Reply<B> = oneshot::Sender<Result<<B as Batch>::Answer>>;

pub struct Batcher<B: Batch>(mpsc::Sender<(B::Item, Reply<B>)>);

impl<B: Batch> Clone for Batcher<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B: Batch> Batcher<B> {
    /// Its task ends with the last clone.
    pub fn start(pace: Pace, batch: B) -> Self {
        let (sender, queue) = mpsc::channel(MAX_WAITING);
        tokio::spawn(collect(pace, Arc::new(batch), queue));
        Self(sender)
    }

    /// The item joins a batch that starts after this call, so it sees every earlier write.
    pub async fn submit(&self, item: B::Item) -> Result<B::Answer> {
        let (reply, answer) = oneshot::channel();
        // A refused item takes `reply` with it, which the next line reports.
        let _ = self.0.send((item, reply)).await;
        answer.await.map_err(|_| Error::broken("a batch left an item unanswered"))?
    }
}

async fn collect<B: Batch>(
    pace: Pace,
    batch: Arc<B>,
    mut queue: mpsc::Receiver<(B::Item, Reply<B>)>,
) {
    let mut waiting = Vec::new();
    // When the slots that batches have used so far are over.
    let mut booked_until = Instant::now();
    while queue.recv_many(&mut waiting, MAX_ITEMS).await > 0 {
        let now = Instant::now();
        let wait = booked_until.saturating_duration_since(now).saturating_sub(SLOT * BURST);
        if pace == Pace::Unhurried && !wait.is_zero() {
            let gather = async {
                while waiting.len() < LARGE_ENOUGH
                    && queue.recv_many(&mut waiting, MAX_ITEMS - LARGE_ENOUGH).await > 0
                {
                }
            };
            let _ = timeout_at(now + wait, gather).await;
        }
        if waiting.len() < LARGE_ENOUGH {
            booked_until = booked_until.max(now) + SLOT;
        }

        let (items, replies): (Vec<_>, Vec<_>) =
            waiting.drain(..).filter(|(_, reply)| !reply.is_closed()).unzip();
        if !items.is_empty() {
            let answering = tokio::spawn(answer(Arc::clone(&batch), items, replies));
            let _ = timeout(PATIENCE, answering).await;
        }
    }
}

async fn answer<B: Batch>(batch: Arc<B>, items: Vec<B::Item>, replies: Vec<Reply<B>>) {
    let mut replies = replies.into_iter();
    let mut send = |answer| drop(replies.next().map(|reply| reply.send(answer)));
    let mut parts = vec![&items[..]];
    while let Some(part) = parts.pop() {
        match batch.run(part).await {
            Ok(answers) if answers.len() == part.len() => {
                answers.into_iter().map(Ok).for_each(&mut send);
            }
            // Nobody may get an answer that was meant for another.
            Ok(_) => return,
            Err(Error::Unavailable(cause)) => {
                let cause = Arc::<dyn std::error::Error + Send + Sync>::from(cause);
                let shared = || Err(Error::Unavailable(Box::new(Arc::clone(&cause))));
                part.iter().for_each(|_| send(shared()));
            }
            Err(error) if part.len() == 1 => send(Err(error)),
            Err(_) => {
                let (first, second) = part.split_at(part.len() / 2);
                parts.extend([second, first]);
            }
        }
    }
}
