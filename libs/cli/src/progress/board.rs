//! Where progress is shown: a log of phases, and at a terminal a live line below it.

use std::{
    collections::BTreeMap,
    io::stderr,
    time::{Duration, Instant},
};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;

use super::{Goal, Outcome};
use crate::{
    output::{self, Tone, counted, inline},
    resource::Resource,
};

/// More than these are counted by phase, rather than followed one by one.
const FEW: usize = 4;

pub struct Board {
    began: Instant,
    live: ProgressBar,
    /// Where each resource stood when it was last looked at.
    seen: Vec<Standing>,
    /// What is not worth logging twice in a row.
    last_line: String,
}

#[derive(Default, PartialEq)]
struct Standing {
    phase: String,
    reason: String,
    /// The phases so far, each with the time at which it began.
    history: Vec<(String, String)>,
}

impl Board {
    pub fn new<R: Resource>(all: &[R], goal: Goal<R>) -> Result<Self> {
        let mut live = ProgressBar::hidden();
        if output::is_lively(&stderr()) {
            let style = ProgressStyle::with_template("{elapsed:>6} {spinner} {wide_msg}")?;
            live = ProgressBar::new_spinner().with_style(style);
            live.enable_steady_tick(Duration::from_millis(100));
        }
        let before =
            |it| Ok(Standing { history: Standing::of(it, goal)?.history, ..Standing::default() });
        let seen = all.iter().map(before).collect::<Result<_>>()?;
        Ok(Self { began: Instant::now(), live, seen, last_line: String::new() })
    }

    pub fn update<R: Resource>(&mut self, all: &[R], goal: Goal<R>) -> Result<()> {
        let now = all.iter().map(|it| Standing::of(it, goal)).collect::<Result<Vec<_>>>()?;
        let summary = summarize(R::NOUN, &now);
        if all.len() <= FEW {
            let changes = all.iter().zip(&self.seen).zip(&now).flat_map(|((it, before), now)| {
                now.since(before).map(|change| format!("{}  {change}", it.title()))
            });
            Vec::from_iter(changes).iter().for_each(|line| self.log(line));
        } else if self.live.is_hidden() {
            self.log(&summary);
        }
        self.live.set_message(format!("{}. Ctrl-C stops only the waiting", inline(&summary)));
        self.seen = now;
        Ok(())
    }

    pub fn warn(&mut self, problem: &str) {
        self.log(&format!("still waiting, but {problem}"));
    }

    fn log(&mut self, line: &str) {
        if line != self.last_line {
            line.clone_into(&mut self.last_line);
            let elapsed = format!("{:5}s", self.began.elapsed().as_secs());
            self.live.suspend(|| output::tell(Tone::Faint, &elapsed, inline(line)));
        }
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        self.live.finish_and_clear();
    }
}

impl Standing {
    /// Every resource that a control loop moves has these fields.
    fn of<R: Resource>(resource: &R, goal: Goal<R>) -> Result<Self> {
        let json = output::json(resource)?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let first = |values: &[&Value]| {
            values.iter().map(|it| text(it)).find(|it| !it.is_empty()).unwrap_or_default()
        };
        let progress = &json["progress"];
        let history = progress["history"].as_array().into_iter().flatten();
        let history = history.map(|it| (text(&it["phase"]), text(&it["at"]))).collect();
        if !matches!(goal(resource), Outcome::Pending) {
            return Ok(Self { phase: text(&json["state"]), reason: String::new(), history });
        }
        let reason =
            first(&[&json["reason"], &progress["waiting_for"], &json["firewall"]["reason"]]);
        Ok(Self { phase: first(&[&json["phase"], &json["state"]]), reason, history })
    }

    /// What has happened, including the phases that passed between two looks.
    fn since(&self, before: &Self) -> impl Iterator<Item = String> {
        let passed = self.history.split_last().map(|(_, passed)| passed).unwrap_or_default();
        let passed = passed.iter().filter(|entry| !before.history.contains(entry));
        let present = match self.reason.as_str() {
            _ if self == before => None,
            "" if self.phase == before.phase && self.history == before.history => None,
            "" => Some(self.phase.clone()),
            reason => Some(format!("{}, waiting: {reason}", self.phase)),
        };
        passed.map(|(phase, _)| phase.clone()).chain(present)
    }
}

/// Such as `12 nodes: 9 ACTIVE, 3 INSTALLING (waiting: MAAS to install the image)`.
fn summarize(noun: &str, all: &[Standing]) -> String {
    let mut phases = BTreeMap::<&str, Vec<&str>>::new();
    for Standing { phase, reason, .. } in all {
        phases.entry(phase).or_default().push(reason);
    }
    let parts = phases.iter().map(|(phase, reasons)| {
        let reason = reasons.iter().find(|it| !it.is_empty()).map(|it| format!(" (waiting: {it})"));
        format!("{} {phase}{}", reasons.len(), reason.unwrap_or_default())
    });
    format!("{}: {}", counted(all.len(), noun), Vec::from_iter(parts).join(", "))
}
