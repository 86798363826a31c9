//! Clusters and apps, and what may be asked of them. No I/O.

mod addon;
pub mod apps;
mod census;
mod changes;
mod chore;
mod cluster;
mod events;
pub mod job;
mod kubeconfig;
mod member;
pub mod names;
mod roster;
mod subnets;
mod view;

pub use self::{
    addon::{Addon, AddonName},
    census::{Census, Observation},
    changes::Scale,
    chore::{Chore, Duty, Snapshot},
    cluster::{Blueprint, Cluster, Ending, Enrollment, Kind, Make, Phase, Proposal, Upgrade},
    kubeconfig::Server,
    member::{Departure, Drain, Member, Stage},
    roster::{Flavor, MAX_NODES, Pool, Roster},
    subnets::Subnets,
};
