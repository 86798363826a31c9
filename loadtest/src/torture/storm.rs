//! Inflicts faults at a brisk pace, so that they overlap.

use std::{collections::BTreeMap, fs::File, io::Write, time::Duration};

use anyhow::{Context, Result};
use chrono::Utc;
use fastrand::Rng;
use futures::future::try_join_all;
use tokio::{sync::Mutex, time::sleep};

use super::{
    fault::{self, Fault, Kind},
    rig::Rig,
};

/// Returns once every fault has healed. `faults.log` says when each began and ended.
pub async fn rage(rig: &Rig, mut rng: Rng, count: usize, pace: Duration) -> Result<Vec<Kind>> {
    let faults: Vec<_> = fault::deal(rng.fork()).take(count).collect();
    let turns: BTreeMap<_, _> = faults.iter().map(|it| (&it.target, Mutex::new(()))).collect();
    let log = File::create(rig.stack.dir.join("faults.log"))?;
    let note = |verb: &str, fault: &Fault| writeln!(&log, "{:?} {verb} {fault}", Utc::now());

    let inflict = async |fault: &Fault, after: Duration| {
        sleep(after).await;
        let _turn = turns[&fault.target].lock().await;
        note("begin", fault)?;
        fault.inflict(rig).await.with_context(|| format!("cannot inflict {fault}"))?;
        note("end", fault)?;
        anyhow::Ok(fault.kind)
    };
    let mut after = Duration::ZERO;
    try_join_all(faults.iter().map(|fault| {
        after += pace.mul_f64(2.0 * rng.f64());
        inflict(fault, after)
    }))
    .await
}
