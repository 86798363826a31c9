//! Other services, the agents of a cluster's nodes, and the bucket.

mod app_nodes;
mod archive;
mod peers;
mod tasks;

pub use self::{
    app_nodes::{AppNodes, Heard},
    archive::Archive,
    peers::Peers,
    tasks::{Crew, Ran, Stall},
};
