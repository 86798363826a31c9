//! The steps into which a request for GPU metrics cuts its window.

use std::time::Duration;

use chrono::TimeDelta;
use domain::{Error, Result, quoted, time::Time};

use super::{SLOT, ceil, floor};
use crate::model::window::Window;

const MAX_STEP: TimeDelta = TimeDelta::days(1);
const MAX_STEPS: i64 = 1500;
const USUAL_STEPS: i64 = 240;

/// Reads a request's `step`, or chooses one that suits the window.
pub fn parse_step(text: &str, window: Window) -> Result<TimeDelta> {
    let step = match text.trim() {
        "" => {
            let slots = (window.millis() - 1) / (USUAL_STEPS * SLOT.num_milliseconds()) + 1;
            TimeDelta::seconds(slots * SLOT.num_seconds()).min(MAX_STEP)
        }
        text => (text.parse().map(Duration::from_secs).ok())
            .or_else(|| humantime::parse_duration(text).ok())
            .and_then(|step| TimeDelta::from_std(step).ok())
            .filter(|step| (SLOT..=MAX_STEP).contains(step) && step.subsec_nanos() == 0)
            .ok_or_else(|| {
                let allowed = "whole seconds from 15s to 1d, such as 60 or 5m";
                Error::invalid("step", format!("{} is not {allowed}", quoted(text)))
            })?,
    };
    if window.millis() > MAX_STEPS * step.num_milliseconds() {
        let remedy = "use a longer step or a later `from`";
        return Err(Error::invalid(
            "step",
            format!("the window holds over {MAX_STEPS} steps; {remedy}"),
        ));
    }
    Ok(step)
}

/// Adjacent steps of one width, which one query can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Steps {
    pub from: Time,
    pub width: TimeDelta,
    pub count: i32,
}

impl Steps {
    /// As many as fit.
    pub fn filling(span: Window, width: TimeDelta) -> Self {
        let count = span.millis() / width.num_milliseconds();
        Self { from: span.from, width, count: count.try_into().unwrap_or(i32::MAX) }
    }

    /// Covers `span` and nothing else: whole steps on the epoch's grid, and a shorter one at each
    /// end that is off the grid.
    pub fn covering(span: Window, step: TimeDelta) -> Vec<Self> {
        let first = ceil(span.from, step).min(span.to);
        let last = floor(span.to, step).max(first);
        let single = |part: Window| Self::filling(part, part.to - part.from);
        let parts = [
            span.clip(span.from, first).map(single),
            span.clip(first, last).map(|whole| Self::filling(whole, step)),
            span.clip(last, span.to).map(single),
        ];
        parts.into_iter().flatten().collect()
    }

    pub fn step(self, index: i32) -> Window {
        let from = self.from + self.width * index;
        Window { from, to: from + self.width }
    }
}
