//! The result of a range query. Its labels and values come from nodes on which tenants have root.

use chrono::TimeDelta;
use domain::time::Time;
use orbiter_metering::parsers::{Matrix, Reading, Steps, gpu_values};

use super::assert_one_line;

pub fn accepts(input: &[u8]) -> bool {
    let reply = String::from_utf8_lossy(input);
    let Ok(matrix) = serde_json::from_str::<Matrix>(&reply) else { return false };
    let from = Time::from_timestamp(1_800_000_000, 0).unwrap();
    let steps = Steps { from, width: TimeDelta::seconds(15), count: 240 };

    let series = matrix.series(steps);
    let read: usize = series.iter().map(|series| series.values.len()).sum();
    for series in series {
        for &(step, value) in &series.values {
            assert!(from <= step.from && step.to <= from + TimeDelta::hours(1));
            assert_eq!(step.from.timestamp_millis() % 15_000, 0);
            assert!(value.is_finite() && Reading::new(8.0, value).busy <= Reading::FULL);
        }
        if let Some(gpu) = gpu_values(series).map(|values| values.gpu) {
            for label in [gpu.index, gpu.uuid, gpu.mig_instance, gpu.model] {
                assert_one_line(&label, 128);
            }
        }
    }
    read > 0
}
