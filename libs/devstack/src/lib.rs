//! Installs, starts and supervises real stores and services, for dev mode and tests.
//!
//! - [`Supervisor`] keeps [`Process`]es running, and lets none outlive this one.
//! - [`Stores`] runs PostgreSQL, MongoDB and Valkey under it, after [`install`]ing them.
//! - [`Prometheus`] runs there too, with a configuration that the caller gives.
//! - [`ports`] and [`DirLock`] keep concurrent stacks out of each other's way.
//! - [`testing`] hands fresh databases and Prometheus servers to other crates' tests.
//!
//! The stores listen on loopback and ask for no password. None of this is for production.

mod install;
mod lock;
pub mod ports;
mod stores;
mod supervisor;
pub mod testing;

pub use install::{Package, install, install_package};
pub use lock::DirLock;
pub use rustix::process::Signal;
pub use stores::{Capacity, MongoDb, Postgres, Prometheus, Redis, Store, StorePorts, Stores};
pub use supervisor::{Pids, Process, Supervisor, User, replica_names};
