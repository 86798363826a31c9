//! Installs, starts and supervises real stores and services, for dev mode and tests.
//!
//! - [`Supervisor`] keeps [`Process`]es running, and lets none outlive this one.
//! - [`Stores`] runs PostgreSQL, MongoDB and Valkey under it, after [`install`]ing them.
//! - [`ports`] and [`DirLock`] keep concurrent stacks out of each other's way.
//! - [`testing`] hands fresh databases to other crates' tests.
//!
//! The stores listen on loopback and ask for no password. None of this is for production.

mod install;
mod lock;
pub mod ports;
mod stores;
mod supervisor;
pub mod testing;

pub use install::install;
pub use lock::DirLock;
pub use rustix::process::Signal;
pub use stores::{Capacity, MongoDb, Postgres, Redis, Store, StorePorts, Stores};
pub use supervisor::{Pids, Process, Supervisor, User, replica_names};
