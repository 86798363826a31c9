//! The workflows: a function for each phase of a cluster or an app, and for each stage of a member.

mod build;
mod chores;
mod cluster;
mod draining;
mod healing;
mod instance;
mod jobs;
mod joining;
mod leaving;
mod members;
mod secrets;
mod teardown;
mod upgrading;

use std::time::Duration;

use domain::time::{self, Time};
use pki::Roots;
use reconcile::Outcome;

pub use self::{chores::ChoreFlow, cluster::ClusterFlow, instance::InstanceFlow};
use crate::{
    Config,
    drivers::{AppNodes, Archive, Peers},
    store::Store,
};

/// What the handlers and the workflows act on.
pub struct Site {
    pub store: Store,
    pub peers: Peers,
    pub app_nodes: AppNodes,
    pub archive: Option<Archive>,
    pub roots: Roots,
    pub config: Config,
}

fn wait_until(reason: &str, at: Time) -> Outcome {
    Outcome::wait(reason, (at - time::now()).to_std().unwrap_or_default())
}

/// For a call that itself waits a moment for progress, and so can be repeated almost at once.
fn ask_again(reason: impl Into<String>) -> Outcome {
    Outcome::wait(reason, Duration::from_millis(100))
}
