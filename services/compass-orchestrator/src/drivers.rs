//! Other services, the agents of a cluster's nodes, and the bucket.

mod archive;
mod peers;
mod tasks;

pub use self::{
    archive::Archive,
    peers::Peers,
    tasks::{Crew, Ran, Stall},
};
