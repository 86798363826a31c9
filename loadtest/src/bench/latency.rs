//! Sums up a set of waiting times.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Latency {
    pub samples: usize,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
}

impl Latency {
    /// Percentiles are by nearest rank, so each is a time that somebody really waited.
    pub fn of(samples: impl IntoIterator<Item = Duration>) -> Result<Self> {
        let mut sorted = Vec::from_iter(samples);
        sorted.sort_unstable();
        let percentile = |percent: usize| {
            let index = (sorted.len() * percent).div_ceil(100).checked_sub(1);
            index.map(|index| sorted[index].as_secs_f64() * 1e3).context("nothing was timed")
        };
        Ok(Self {
            samples: sorted.len(),
            p50_ms: percentile(50)?,
            p99_ms: percentile(99)?,
            max_ms: percentile(100)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn percentiles(seconds: impl Iterator<Item = u64>) -> [f64; 3] {
        let latency = Latency::of(seconds.map(Duration::from_secs)).unwrap();
        [latency.p50_ms, latency.p99_ms, latency.max_ms].map(|ms| ms / 1e3)
    }

    #[test]
    fn percentiles_take_the_nearest_rank() {
        assert_eq!(percentiles((1..=200).rev()), [100., 198., 200.]);
        assert_eq!(percentiles(1..=101), [51., 100., 101.]);
    }

    #[test]
    fn the_p99_of_a_few_samples_is_the_worst() {
        assert_eq!(percentiles(1..=3), [2., 3., 3.]);
        assert_eq!(percentiles(7..=7), [7., 7., 7.]);
    }

    #[test]
    fn no_samples_are_no_result() {
        assert!(Latency::of([]).is_err());
    }
}
