//! Lets callers who come at the same time share one query or one commit.
//!
//! A store charges mostly by the round trip and by the flush of its journal, and little by the
//! record. A lone caller waits for nobody, and batches grow with the load.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until, timeout},
};

use crate::{Error, Result};

const MAX_ITEMS: usize = 256;
const MAX_WAITING: usize = 8192;
/// A batch that takes longer may be stuck on a lock, so the next one starts beside it.
const PATIENCE: Duration = Duration::from_millis(250);

/// Work that costs less when done for many at once.
pub trait Batch: Send + Sync + 'static {
    type Item: Send + Sync + 'static;
    type Answer: Send + 'static;

    /// The least time between two batches while callers are queueing. It trades their latency for
    /// larger batches.
    const PACE: Duration = Duration::from_millis(20);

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
    pub fn start(batch: B) -> Self {
        let (sender, queue) = mpsc::channel(MAX_WAITING);
        tokio::spawn(collect(Arc::new(batch), queue));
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

async fn collect<B: Batch>(batch: Arc<B>, mut queue: mpsc::Receiver<(B::Item, Reply<B>)>) {
    let mut waiting = Vec::new();
    while queue.recv_many(&mut waiting, MAX_ITEMS).await > 0 {
        let started = Instant::now();
        let (items, replies): (Vec<_>, Vec<_>) =
            waiting.drain(..).filter(|(_, reply)| !reply.is_closed()).unzip();
        if items.is_empty() {
            continue;
        }
        let _ = timeout(PATIENCE, tokio::spawn(answer(Arc::clone(&batch), items, replies))).await;
        if !B::PACE.is_zero() && (1..MAX_ITEMS).contains(&queue.len()) {
            sleep_until(started + B::PACE).await;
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
