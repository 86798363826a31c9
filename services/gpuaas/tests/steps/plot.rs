//! What is done to one run, and how far that has come.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::atomic::{AtomicU32, Ordering},
};

use parking_lot::Mutex;

use crate::scenario::Scenario;

/// Such as `baremetal-manager/nodes/STAGING`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct StepName(pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    Repeat,
    /// At the step's first run, and at the first that ends its phase.
    Crash,
    Fail(Moment),
}

/// Whether a step has acted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Moment {
    Before,
    After,
}

pub struct Plot {
    /// Also names the run's tenant, or its project and flavor.
    pub name: String,
    pub harm: Harm,
    /// `None` for steps on a record of the whole site's, such as a device's writer.
    pub scenario: Option<Scenario>,
    targets: BTreeSet<StepName>,
    /// For each step that was struck, whether it had just ended its phase.
    struck: Mutex<BTreeMap<StepName, bool>>,
}

impl StepName {
    pub fn service(&self) -> &str {
        self.0.split('/').next().unwrap()
    }
}

impl Harm {
    pub fn is_lasting(self) -> bool {
        matches!(self, Self::Fail(_))
    }
}

impl Plot {
    pub fn new(
        harm: Harm,
        scenario: Option<Scenario>,
        targets: impl IntoIterator<Item = StepName>,
    ) -> Self {
        static SERIAL: AtomicU32 = AtomicU32::new(1);
        let name = format!("run{}", SERIAL.fetch_add(1, Ordering::Relaxed));
        Self {
            name,
            harm,
            scenario,
            targets: targets.into_iter().collect(),
            struck: Mutex::default(),
        }
    }

    /// Whether it stops work for the whole site.
    pub fn is_siege(&self) -> bool {
        self.harm.is_lasting() && self.scenario.is_none()
    }

    pub fn is_due(&self, step: &StepName, moved: bool) -> bool {
        let is_spent = |&had_moved: &bool| self.harm == Harm::Crash && (had_moved || !moved);
        self.targets.contains(step) && !self.struck.lock().get(step).is_some_and(is_spent)
    }

    pub fn strike(&self, step: &StepName, moved: bool) {
        self.struck.lock().insert(step.clone(), moved);
    }

    pub fn struck(&self) -> Vec<StepName> {
        self.struck.lock().keys().cloned().collect()
    }

    pub fn is_complete(&self) -> bool {
        self.struck.lock().len() == self.targets.len()
    }
}

impl fmt::Debug for StepName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Plot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, harm, scenario, .. } = self;
        write!(f, "{name} ({scenario:?}, with {harm:?} at {:?})", self.struck())
    }
}
