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

use pki::Roots;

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
