//! What every service runs on: configuration, mTLS, authorization, retries, telemetry and shutdown.
//!
//! A service calls [`Mesh::start`], spawns its background work, says what it serves, and ends in
//! [`Mesh::run`].

mod admin;
pub mod audit;
mod call;
mod client;
pub mod config;
pub mod context;
pub mod events;
mod gauges;
mod guard;
pub mod headers;
pub mod keeper;
mod listener;
pub mod outside;
pub mod passport;
mod places;
pub mod production;
mod reflection;
mod renewal;
pub mod replicas;
pub mod rest;
pub mod retry;
pub mod revocations;
mod runtime;
pub mod standalone;
mod syslog;
mod telemetry;
pub mod trust;

pub use call::{RepeatKey, UserCall};
pub use client::{Channel, LocalChannel};
pub use config::Config;
pub use gauges::Gauge;
pub use listener::Peer;
pub use places::{Place, Places};
pub use runtime::{Grpc, Mesh};
pub use telemetry::report_exit;

/// A whole service at work. It is boxed so that its code is compiled once, in its own crate, and
/// not again with each build of the binary.
pub type Serving = std::pin::Pin<Box<dyn Future<Output = anyhow::Result<()>> + Send>>;

/// What a gRPC handler returns.
pub type Reply<M> = Result<tonic::Response<M>, tonic::Status>;
