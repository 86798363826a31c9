//! The state that both peers share.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::candidate::Candidate;
use super::delta::{self, Delta};
use super::jobs::{Job, JobId, Staged};
use super::layout;
use super::locks::Locks;
use super::marks::Mark;
use super::policy::Policy;
use super::tree::Node;
use crate::journal::{Journaled, Rows, Table};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Admin(pub String);

impl Admin {
    pub fn operator() -> Self {
        Self("operator".into())
    }

    pub fn is_superuser(&self) -> bool {
        *self == Self::operator()
    }
}

impl fmt::Display for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum Peer {
    #[default]
    First,
    Second,
}

impl Peer {
    pub fn other(self) -> Self {
        if self == Self::First { Self::Second } else { Self::First }
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Status {
    pub active: Peer,
    pub locks: Locks,
    /// How many jobs have activated something.
    pub commits: u64,
    /// A commit fails if one of its changes contains this.
    pub failing: Option<String>,
    /// The last key that `keygen` made.
    pub generated_key: Option<String>,
    #[serde(default)]
    pub settings: Settings,
}

/// What the firewall says of itself. It behaves the same whatever they are.
#[derive(Clone, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub version: String,
    pub advanced_routing: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { version: "11.1.4".into(), advanced_routing: false }
    }
}

pub struct Firewall {
    pub candidate: Candidate,
    running: Node,
    /// The running configuration, as it treats packets.
    policy: Policy,
    pub jobs: Table<JobId, Job>,
    /// What the job under way will activate.
    pub staged: Option<Staged>,
    pub status: Status,
    /// The running configuration and the candidate, as the journal has them.
    saved: Option<(Node, Node)>,
}

impl Default for Firewall {
    fn default() -> Self {
        let running = layout::prepared();
        Self {
            candidate: Candidate { config: running.clone(), marks: Vec::new() },
            policy: Policy::of(&running),
            running,
            jobs: Table::default(),
            staged: None,
            status: Status::default(),
            saved: None,
        }
    }
}

impl Firewall {
    pub fn running(&self) -> &Node {
        &self.running
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn activate(&mut self, config: Node) {
        self.running = config;
        self.reindex();
    }

    pub fn reindex(&mut self) {
        self.policy = Policy::of(&self.running);
    }

    /// During a commit it is not known yet what the candidate will differ from.
    pub fn settle(&mut self) {
        if self.staged.is_none() {
            self.candidate.settle(&self.running);
        }
    }
}

#[derive(Deserialize, Serialize)]
pub struct Changes {
    running: Vec<Delta>,
    candidate: Vec<Delta>,
    marks: Vec<Mark>,
    jobs: Rows<JobId, Job>,
    status: Status,
}

impl Journaled for Firewall {
    /// `None` in a journal from before there was a firewall.
    type Changes = Option<Changes>;

    fn take_changes(&mut self) -> Self::Changes {
        let present = (self.running.clone(), self.candidate.config.clone());
        let (running, candidate) = self.saved.replace(present).unwrap_or_default();
        Some(Changes {
            running: delta::between(&running, &self.running),
            candidate: delta::between(&candidate, &self.candidate.config),
            marks: self.candidate.marks.clone(),
            jobs: self.jobs.take_changes(),
            status: self.status.clone(),
        })
    }

    fn replay(&mut self, changes: Self::Changes) {
        let Some(Changes { running, candidate, marks, jobs, status }) = changes else { return };
        self.running = delta::apply(&self.running, running);
        self.candidate =
            Candidate { config: delta::apply(&self.candidate.config, candidate), marks };
        self.jobs.replay(jobs);
        self.status = status;
    }
}
