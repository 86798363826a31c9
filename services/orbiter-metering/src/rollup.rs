//! Copies the machines' activity out of Prometheus, and keeps each lease's hours up to date.
//!
//! A pass reads only what is new, in batches of machines, and stores it by machine. Whose it is
//! follows from the lease records, and is worked out again when one of them changes. Every write
//! can be repeated, so the claim only keeps replicas from doing the same work.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    time::Duration,
};

use chrono::TimeDelta;
use domain::{
    MachineId, Result,
    time::{self, Time},
};
use futures::{StreamExt, TryStreamExt, stream};
use sqlx::PgConnection;
use store::{Database, Postgres, Transaction};
use uuid::Uuid;

use crate::{
    Api,
    drivers::prometheus::{Prometheus, PrometheusConfig, Schedule, activity_batches},
    model::{
        activity::{
            HOUR, SLOT,
            attribution::Attribution,
            floor,
            holder::Holders,
            track::{MachineHour, Track, TrackKey},
        },
        window::Window,
    },
    store::activity::{holders, hours, progress, strays, tracks},
};

const CLAIM: Duration = Duration::from_secs(20);
const BATCHES_AT_ONCE: usize = 4;
/// How many leases, or hours of a machine, one statement takes.
const CHUNK: usize = 200;
/// How long readings stay by machine. Those that no lease explains stay until one does.
const KEPT: TimeDelta = TimeDelta::days(2);

pub struct Rollup {
    db: Postgres,
    prometheus: Prometheus,
    schedule: Schedule,
    replica: Uuid,
}

impl Rollup {
    pub fn new(api: &Api, config: &PrometheusConfig) -> anyhow::Result<Self> {
        Ok(Self {
            db: api.db.clone(),
            prometheus: Prometheus::new(config)?,
            schedule: config.schedule()?,
            replica: Uuid::new_v4(),
        })
    }

    pub async fn run(self) -> Infallible {
        loop {
            if let Err(error) = self.pass(time::now()).await {
                tracing::warn!(error = domain::chain(&error), "cannot roll up measured use");
            }
            if let Ok(Some(read)) = progress::read(self.db.pool()).await {
                let lag = time::now() - read.to;
                metrics::gauge!("gpuaas_rollup_lag_seconds").set(lag.as_seconds_f64());
            }
            tokio::time::sleep(self.schedule.every).await;
        }
    }

    /// Catches up with `now`, unless another replica is doing so. What a failed pass has done stays
    /// done.
    pub async fn pass(&self, now: Time) -> Result<()> {
        let start = floor(now - self.schedule.backfill, HOUR);
        let claim = || progress::claim(self.db.pool(), self.replica, CLAIM, start);
        let Some(read) = claim().await? else { return Ok(()) };
        let until_lost = async {
            loop {
                tokio::time::sleep(CLAIM / 4).await;
                if claim().await?.is_none() {
                    return Ok(());
                }
            }
        };
        let outcome = tokio::select! {
            done = self.catch_up(read, now) => done,
            lost = until_lost => lost,
        };
        progress::release(self.db.pool(), self.replica).await?;
        outcome
    }

    async fn catch_up(&self, read: Window, now: Time) -> Result<()> {
        let pool = self.db.pool();
        // First, since it needs no Prometheus.
        self.follow_leases(read.from).await?;

        let (mut from, settled) = (read.to, floor(self.prometheus.settled(now), SLOT));
        while from < settled {
            let hour = floor(from, HOUR);
            let to = settled.min(hour + HOUR);
            self.collect(Window { from, to }).await?;
            if to == hour + HOUR {
                // Counted from now: after an outage, an agent's backlog is still on its way.
                progress::plan_reread(pool, hour, now + self.schedule.reread_after).await?;
                tracks::prune(pool, hour - KEPT).await?;
            }
            progress::advance(pool, to).await?;
            from = to;
        }

        // One in a pass, so that a backlog of them does not hold up the hour under way.
        if let Some(hour) = progress::due_reread(pool, now).await? {
            self.collect(Window { from: hour, to: hour + HOUR }).await?;
            progress::finish_reread(pool, hour).await?;
        }
        Ok(())
    }

    /// `window` is whole slots within one hour.
    async fn collect(&self, window: Window) -> Result<()> {
        let machines = self.prometheus.machines(window).await?;
        let batches: Vec<_> =
            activity_batches(&machines).map(|it| self.collect_batch(it, window)).collect();
        stream::iter(batches).buffer_unordered(BATCHES_AT_ONCE).try_collect().await
    }

    async fn collect_batch(&self, machines: &[MachineId], window: Window) -> Result<()> {
        let read = self.prometheus.activity(machines, window).await?;
        if !read.is_empty() {
            self.record(read).await?;
        }
        Ok(())
    }

    async fn record(&self, read: BTreeMap<TrackKey, Track>) -> store::Result<()> {
        let mut tx = self.db.begin().await?;
        progress::lock(&mut tx).await?;
        let mut known = tracks::load(&mut *tx, &machine_hours(read.keys())).await?;
        let mut changed = Vec::new();
        for (key, newer) in read {
            let track = known.entry(key.clone()).or_default();
            let before = track.clone();
            track.update(&newer);
            if *track != before {
                changed.push((key, track.clone()));
            }
        }
        tracks::save(&mut *tx, &changed).await?;
        attribute(&mut tx, &machine_hours(changed.iter().map(|(key, _)| key)), &known).await?;
        tx.commit().await
    }

    /// A lease that changes again meanwhile differs from what is noted, and comes up once more.
    async fn follow_leases(&self, read_from: Time) -> store::Result<()> {
        let pool = self.db.pool();
        for changed in holders::changed(pool, read_from).await?.chunks(CHUNK) {
            let since: Vec<_> =
                changed.iter().map(|(lease, at)| (&lease.machine_id, *at)).collect();
            for affected in tracks::affected(pool, &since).await?.chunks(CHUNK) {
                let mut tx = self.db.begin().await?;
                progress::lock(&mut tx).await?;
                let known = tracks::load(&mut *tx, affected).await?;
                attribute(&mut tx, &machine_hours(known.keys()), &known).await?;
                tx.commit().await?;
            }
            let leases: Vec<_> = changed.iter().map(|(lease, _)| lease).collect();
            holders::caught_up(pool, &leases).await?;
        }
        Ok(())
    }
}

fn machine_hours<'a>(keys: impl Iterator<Item = &'a TrackKey>) -> Vec<MachineHour> {
    keys.map(|key| &key.of).collect::<BTreeSet<_>>().into_iter().cloned().collect()
}

/// Divides these hours among their machines' holders afresh. `known` has all of their tracks.
async fn attribute(
    tx: &mut PgConnection,
    of: &[MachineHour],
    known: &BTreeMap<TrackKey, Track>,
) -> store::Result<()> {
    let times = || of.iter().map(|it| it.hour);
    let Some((from, last)) = times().min().zip(times().max()) else { return Ok(()) };
    let machines: Vec<_> = of.iter().map(|it| &it.machine_id).collect();
    let named: Vec<_> = known.keys().filter_map(|key| key.scraped_as.as_ref()).collect();
    let window = Window { from, to: last + HOUR };
    let holders = holders::around(&mut *tx, &machines, window, &named).await?;

    let mut tracks = BTreeMap::<_, Vec<_>>::new();
    for (key, track) in known {
        tracks.entry(&key.of).or_default().push((key, track));
    }
    let (mut attribution, mut replaced, nobody) =
        (Attribution::default(), Vec::new(), Holders::default());
    for one in of {
        let holders = holders.get(&one.machine_id).unwrap_or(&nobody);
        attribution.add(one, tracks.get(one).map_or(&[], Vec::as_slice), holders);
        replaced.extend(holders.0.iter().map(|holder| (&holder.lease.node_id, one.hour)));
    }
    hours::replace(tx, &replaced, &attribution.measured).await?;
    strays::replace(tx, of, &attribution.strays).await
}
