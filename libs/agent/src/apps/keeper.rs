//! Brings each instance to what was last wished of it. One that is slow holds up no other.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::io::{self, ErrorKind};

use domain::InstanceId;
use futures::StreamExt;
use futures::future::{AbortHandle, abortable};
use futures::stream::FuturesUnordered;
use tokio::sync::{Mutex, OnceCell, watch};

use super::engine::Engine;
use super::{AppTask, Condition, Order, Status, Storage, Wish, Workload};
use crate::backoff::Backoff;
use crate::{Host, Record, one_line};

const LONGEST_ERROR: usize = 700;

#[derive(Default)]
pub struct Keeper {
    entries: watch::Sender<BTreeMap<InstanceId, Entry>>,
    loaded: OnceCell<()>,
    saving: Mutex<()>,
}

#[derive(Clone)]
struct Entry {
    order: Order,
    condition: Condition,
}

impl Keeper {
    /// Returns what the task was to fetch, if anything.
    pub async fn perform(&self, task: AppTask, host: &impl Host) -> io::Result<String> {
        self.load(host).await;
        match task {
            AppTask::Keep { instance_id, order } => self.keep(instance_id, order, host).await?,
            AppTask::Inspect { instance_id } => {
                return Ok(serde_json::to_string(&self.status(&instance_id, host).await?)?);
            }
            AppTask::Logs { instance_id, service, lines } => {
                return Engine::find(host, &instance_id).await?.logs(&service, lines).await;
            }
            AppTask::SetKey { instance_id, user, key } => {
                host.set_marked_key(&user, &format!("gpuaas-app:{instance_id}"), key.as_deref())
                    .await?;
            }
        }
        Ok(String::new())
    }

    /// Whether a tunnel may lead there. The port may be another instance's by now.
    pub fn publishes(&self, id: &InstanceId, port: u16) -> bool {
        let entries = self.entries.borrow();
        let Some(Entry {
            order: Order { wish: Wish::Running(workload), .. },
            condition: Condition::AsWished,
        }) = entries.get(id)
        else {
            return false;
        };
        workload.containers.values().flat_map(|it| &it.ports).any(|&(node, _)| node == port)
    }

    /// Stops every instance, ahead of a release. No order can start one again.
    pub async fn drain(&self, host: &impl Host) {
        self.load(host).await;
        self.entries.send_modify(|entries| {
            for entry in entries.values_mut().filter(|it| matches!(it.order.wish, Wish::Running(_)))
            {
                *entry = Entry::new(Order { generation: u64::MAX, wish: Wish::Stopped });
            }
        });
        let is_over = |entries: &BTreeMap<_, Entry>| {
            entries.values().all(|it| it.condition != Condition::Working)
        };
        let _ = self.entries.subscribe().wait_for(is_over).await;
    }

    pub async fn run(&self, host: &impl Host) -> Infallible {
        Box::pin(self.load(host)).await;
        let mut entries = self.entries.subscribe();
        let (mut jobs, mut begun) =
            (FuturesUnordered::new(), HashMap::<InstanceId, (u64, AbortHandle)>::new());
        loop {
            for (id, Entry { order, .. }) in entries.borrow_and_update().iter() {
                if begun.get(id).is_none_or(|(generation, _)| *generation != order.generation) {
                    let (job, handle) = abortable(self.pursue(id.clone(), order.clone(), host));
                    // A stop must not wait for a download to end.
                    if let Some((_, earlier)) = begun.insert(id.clone(), (order.generation, handle))
                    {
                        earlier.abort();
                    }
                    jobs.push(job);
                }
            }
            tokio::select! {
                _ = entries.changed() => {}
                Some(_) = jobs.next() => {}
            }
        }
    }

    async fn keep(&self, id: InstanceId, order: Order, host: &impl Host) -> io::Result<()> {
        let _turn = self.saving.lock().await;
        let mut entries = self.entries.borrow().clone();
        if entries.get(&id).is_some_and(|known| known.order.generation >= order.generation) {
            return Ok(());
        }
        entries.insert(id.clone(), Entry::new(order.clone()));
        // What is gone stays in memory alone, to fend off an order that comes late.
        let lasting = entries
            .iter()
            .filter(|(_, it)| it.order.wish != Wish::Gone || it.condition != Condition::AsWished);
        let orders = BTreeMap::from_iter(lasting.map(|(id, it)| (id, &it.order)));
        let saved = host.save(Record::Apps, &serde_json::to_string(&orders)?).await;
        // A full disk must not keep an instance from being stopped or removed.
        if matches!(order.wish, Wish::Running(_)) {
            saved?;
        }
        self.entries.send_modify(|entries| drop(entries.insert(id, Entry::new(order))));
        Ok(())
    }

    /// What cannot be read is forgotten. The control plane then sees that, and orders it again.
    async fn load(&self, host: &impl Host) {
        let load = async || {
            let text = host.load(Record::Apps).await.ok().flatten().unwrap_or_default();
            let orders: BTreeMap<InstanceId, Order> =
                serde_json::from_str(&text).unwrap_or_default();
            self.entries
                .send_replace(orders.into_iter().map(|(id, it)| (id, Entry::new(it))).collect());
        };
        self.loaded.get_or_init(load).await;
    }

    async fn status(&self, id: &InstanceId, host: &impl Host) -> io::Result<Status> {
        let Some(Entry { order, mut condition }) = self.entries.borrow().get(id).cloned() else {
            return Ok(Status { generation: 0, condition: Condition::Working });
        };
        if let (Wish::Running(workload), Condition::AsWished) = (&order.wish, &condition) {
            let fault = Engine::find(host, id).await?.fault(workload).await?;
            condition = fault.map_or(condition, Condition::Failed);
        }
        Ok(Status { generation: order.generation, condition })
    }

    /// Tries until it succeeds, since a registry, a mount or the engine itself may be late.
    async fn pursue(&self, id: InstanceId, order: Order, host: &impl Host) {
        let mut backoff = Backoff::new();
        loop {
            let condition = match converge(&id, &order, host).await {
                Ok(()) => Condition::AsWished,
                Err(error) => Condition::Failed(one_line(&error.to_string(), LONGEST_ERROR)),
            };
            let is_done = condition == Condition::AsWished;
            self.entries.send_modify(|entries| {
                if let Some(entry) =
                    entries.get_mut(&id).filter(|it| it.order.generation == order.generation)
                {
                    entry.condition = condition;
                }
            });
            if is_done {
                return;
            }
            backoff.pause().await;
        }
    }
}

impl Entry {
    fn new(order: Order) -> Self {
        Self { order, condition: Condition::Working }
    }
}

async fn converge(id: &InstanceId, order: &Order, host: &impl Host) -> io::Result<()> {
    match (Engine::find(host, id).await, &order.wish) {
        (engine, Wish::Running(workload)) => {
            check_mounted(workload, host).await?;
            engine?.start(order.generation, workload).await
        }
        // Without an engine nothing has ever run.
        (Err(error), _) if error.kind() == ErrorKind::NotFound => Ok(()),
        (engine, Wish::Stopped) => engine?.stop().await,
        (engine, Wish::Gone) => engine?.remove().await,
    }
}

/// Otherwise the container would write to the bare mount point, on a disk that gets erased.
async fn check_mounted(workload: &Workload, host: &impl Host) -> io::Result<()> {
    for storage in workload.containers.values().flat_map(|it| it.storage.values()) {
        if let Storage::Shared { mount_point, .. } = storage
            && !host.mounts().await?.iter().any(|it| it.is_ours() && it.target == *mount_point)
        {
            return Err(io::Error::other(format!("{mount_point} is not mounted")));
        }
    }
    Ok(())
}
