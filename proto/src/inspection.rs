//! The one way in which every service words what it read from a device.

use std::collections::BTreeSet;

use crate::common::v1::{Inspection, IsolationLayer, SiteCheck, Verdict, Wall};

impl Wall {
    /// Intact if the device says exactly what it should.
    pub fn compare(
        layer: IsolationLayer,
        subject: impl ToString,
        expected: BTreeSet<String>,
        actual: BTreeSet<String>,
    ) -> Self {
        let differences = [
            ("missing", Vec::from_iter(expected.difference(&actual).map(String::as_str))),
            ("unexpected", Vec::from_iter(actual.difference(&expected).map(String::as_str))),
        ];
        let differences = differences.iter().filter(|(_, items)| !items.is_empty());
        let details: Vec<_> =
            differences.map(|(kind, items)| format!("{kind}: {}", items.join(", "))).collect();
        let verdict = if details.is_empty() { Verdict::Intact } else { Verdict::Drifted };
        Self {
            expected: expected.into_iter().collect(),
            actual: actual.into_iter().collect(),
            ..Self::bare(layer, subject, verdict, details.join("; "))
        }
    }

    pub fn changing(layer: IsolationLayer, subject: impl ToString) -> Self {
        Self::bare(layer, subject, Verdict::Changing, "a change is under way".into())
    }

    /// `why` is shown to the tenant.
    pub fn unknown(layer: IsolationLayer, subject: impl ToString, why: impl ToString) -> Self {
        Self::bare(layer, subject, Verdict::Unknown, why.to_string())
    }

    /// For a wall that only some of a tenant's projects may see.
    #[must_use]
    pub fn of_projects(self, project_ids: Vec<String>) -> Self {
        Self { project_ids, ..self }
    }

    pub fn has_drifted(&self) -> bool {
        self.verdict() == Verdict::Drifted
    }

    fn bare(layer: IsolationLayer, subject: impl ToString, is: Verdict, detail: String) -> Self {
        let subject = subject.to_string();
        Self { layer: layer.into(), subject, verdict: is.into(), detail, ..Self::default() }
    }
}

impl Inspection {
    pub fn merge(&mut self, other: Self) {
        self.machines.extend(other.machines);
        self.walls.extend(other.walls);
        self.foreign_members.extend(other.foreign_members);
        self.drifts.extend(other.drifts);
    }

    pub fn has_drift(&self) -> bool {
        let mut walls = self.machines.iter().chain(&self.walls);
        !self.foreign_members.is_empty() || walls.any(Wall::has_drifted)
    }
}

impl SiteCheck {
    /// `outcome` is what was found, for better or worse. `fix` is kept only with a failure.
    pub fn new(device: &str, name: &str, outcome: Result<String, String>, fix: &str) -> Self {
        let passed = outcome.is_ok();
        let (Ok(detail) | Err(detail)) = outcome;
        let fix = if passed { "" } else { fix }.to_owned();
        Self {
            device: device.into(),
            name: name.into(),
            passed,
            detail,
            fix,
            blocks_tenants: false,
        }
    }

    /// For a check without which its layer is no wall.
    #[must_use]
    pub fn blocking_tenants(self) -> Self {
        Self { blocks_tenants: true, ..self }
    }
}
