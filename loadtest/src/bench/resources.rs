//! The CPU time and memory of named processes and their descendants, from `/proc`.

use std::{collections::BTreeMap, fs};

use anyhow::{Context, Result};
use devstack::Store;
use serde::Serialize;

/// The unit of the times in `/proc`, whatever the kernel's own tick is.
const SECONDS_PER_TICK: f64 = 0.01;
const SIMULATOR: &str = "simulator";
/// This process, which plays the portal's users.
const LOAD: &str = "load generator";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Service,
    Store,
    /// What would not run on a real site.
    Harness,
}

impl Role {
    pub fn of(name: &str) -> Self {
        if Store::ALL.iter().any(|store| store.name() == name) {
            Self::Store
        } else if [SIMULATOR, LOAD].contains(&name) {
            Self::Harness
        } else {
            Self::Service
        }
    }
}

/// An amount for each process, by name.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Shares(pub BTreeMap<String, f64>);

impl Shares {
    pub fn total(&self, role: Role) -> f64 {
        self.0.iter().filter(|(name, _)| Role::of(name) == role).map(|(_, amount)| amount).sum()
    }

    pub fn since(mut self, earlier: &Self) -> Self {
        for (name, amount) in &mut self.0 {
            *amount -= earlier.0.get(name).unwrap_or(&0.);
        }
        self
    }

    pub fn times(mut self, factor: f64) -> Self {
        self.0.values_mut().for_each(|amount| *amount *= factor);
        self
    }
}

/// The processes under test. One that was restarted is an error, as its history is gone.
pub struct Processes(BTreeMap<String, i32>);

impl Processes {
    pub fn new(mut pids: BTreeMap<String, i32>) -> Self {
        pids.insert(LOAD.into(), std::process::id().cast_signed());
        Self(pids)
    }

    /// Seconds of CPU since each started.
    pub fn cpu(&self) -> Result<Shares> {
        self.sum(|stat| (stat.own_ticks + stat.reaped_ticks) as f64 * SECONDS_PER_TICK)
    }

    /// MiB of proportional set size, which divides a shared page among those who share it.
    pub fn memory(&self) -> Result<Shares> {
        self.sum(|stat| pss_kib(stat.pid).unwrap_or_default() / 1024.)
    }

    fn sum(&self, amount: impl Fn(&Stat) -> f64) -> Result<Shares> {
        let all = Stat::all()?;
        let share = |(name, &pid): (&String, &i32)| {
            let root = all.iter().find(|stat| stat.pid == pid);
            let root = root.with_context(|| format!("{name} died while it was being measured"))?;
            let total = match name.as_str() {
                // Everything else descends from it.
                LOAD => amount(&Stat { reaped_ticks: 0, ..*root }),
                _ => family(root, &all).into_iter().map(&amount).sum(),
            };
            Ok((name.clone(), total))
        };
        self.0.iter().map(share).collect::<Result<_>>().map(Shares)
    }
}

fn family<'a>(root: &'a Stat, all: &'a [Stat]) -> Vec<&'a Stat> {
    let children = all.iter().filter(|stat| stat.parent == root.pid);
    children.flat_map(|child| family(child, all)).chain([root]).collect()
}

/// The most that a process has had resident.
pub fn peak_mib(pid: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(peak.context("/proc has no VmHWM")?.trim().parse::<f64>()? / 1024.)
}

fn pss_kib(pid: i32) -> Option<f64> {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
    let line = rollup.lines().find_map(|line| line.strip_prefix("Pss:"))?;
    line.split_whitespace().next()?.parse().ok()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stat {
    pid: i32,
    parent: i32,
    own_ticks: u64,
    /// Of children that have ended, such as PostgreSQL's backends.
    reaped_ticks: u64,
}

impl Stat {
    fn all() -> Result<Vec<Self>> {
        let entries = fs::read_dir("/proc").context("cannot list /proc")?.flatten();
        let processes = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let lines = processes.flat_map(|entry| fs::read_to_string(entry.path().join("stat")));
        Ok(lines.filter_map(|line| Self::parse(&line)).collect())
    }

    fn parse(line: &str) -> Option<Self> {
        // The name between the brackets may hold anything, brackets and spaces included.
        let (pid, rest) = line.split_once(" (")?;
        let fields: Vec<_> = rest.rsplit_once(") ")?.1.split(' ').collect();
        let ticks = |index: usize| fields.get(index)?.parse::<u64>().ok();
        Some(Self {
            pid: pid.parse().ok()?,
            parent: fields.get(1)?.parse().ok()?,
            own_ticks: ticks(11)? + ticks(12)?,
            reaped_ticks: ticks(13)? + ticks(14)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_shift_the_fields() {
        let line = "42 (a) S (b) S 7 42 42 0 -1 4194304 90 0 0 0 100 20 3 4 20 0 1 0 555";
        let expected = Stat { pid: 42, parent: 7, own_ticks: 120, reaped_ticks: 7 };
        assert_eq!(Stat::parse(line), Some(expected));
    }

    #[test]
    fn stores_and_the_harness_are_no_services() {
        let shares = |amounts: [f64; 5]| {
            let names = ["edge", "alert-relay", "mongodb", SIMULATOR, LOAD].map(String::from);
            Shares(names.into_iter().zip(amounts).collect())
        };
        let spent = shares([2., 3., 5., 9., 17.]).since(&shares([1.; 5])).times(10.);
        let totals = [Role::Service, Role::Store, Role::Harness].map(|role| spent.total(role));
        assert_eq!(totals, [30., 40., 240.]);
    }
}
