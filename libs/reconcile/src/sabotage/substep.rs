//! A device's writer works and commits for other records within its own step. Each such piece of
//! work is a step too, which is named `SERVICE/...` like any other.

use domain::{Error, Result};
use serde::Serialize;

use super::{Hearing, Verdict, Yield, saboteur};

/// Does `work` for `record`. Its result must not be committed yet.
pub async fn substep<F>(name: String, record: &impl Serialize, work: impl Fn() -> F) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    if saboteur().is_none() {
        return work().await;
    }
    let (mut hearing, verdict) = Hearing::open(name, record).await;
    verdict.allow()?;
    loop {
        let result = work().await;
        let yielded = if result.is_ok() { Yield::Moved } else { Yield::Stayed };
        if hearing.acted(yielded).await.allow()? != Verdict::Repeat {
            return result;
        }
    }
}

/// Like [`substep`], for `work` that serves many records at once and gives a result for each, in
/// their order. These results come in any order.
pub async fn substeps<R: Clone + Serialize, T, F>(
    records: Vec<R>,
    name: impl Fn(&R) -> String,
    work: impl Fn(Vec<R>) -> F,
    failure: impl Fn(&R, Error) -> T,
) -> Vec<T>
where
    F: Future<Output = Vec<T>>,
{
    if saboteur().is_none() {
        return work(records).await;
    }
    let (mut results, mut pending) = (Vec::new(), Vec::new());
    for record in records {
        let (hearing, verdict) = Hearing::open(name(&record), &record).await;
        match verdict.allow() {
            Ok(_) => pending.push((record, hearing)),
            Err(error) => results.push(failure(&record, error)),
        }
    }
    while !pending.is_empty() {
        let done = work(pending.iter().map(|(record, _)| record.clone()).collect()).await;
        for ((record, mut hearing), result) in std::mem::take(&mut pending).into_iter().zip(done) {
            match hearing.acted(Yield::Moved).await.allow() {
                Ok(Verdict::Repeat) => pending.push((record, hearing)),
                Ok(_) => results.push(result),
                Err(error) => results.push(failure(&record, error)),
            }
        }
    }
    results
}
