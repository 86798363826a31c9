//! Runs `gpuaas dev`, and talks to it as an outside client would: plain HTTP and JSON, with no
//! type from the product.

pub mod alerts;
mod api;
pub mod apps;
pub mod backups;
mod children;
pub mod cluster;
pub mod command;
mod shared;
mod stack;
pub mod terminal;

pub use api::{Answer, Api, Tenant, text};
pub use devstack::testing::eventually;
pub use shared::Shared;
pub use stack::{BINARY, Site, Stack};
