//! Drives the REST API against real processes and stores, and checks the simulated devices.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod access;
mod audit;
mod bad_input;
mod cleaning;
mod commands;
mod edge;
mod failures;
mod flow;
#[path = "../harness/mod.rs"]
mod harness;
mod mesh;
mod outages;
mod rate_limits;
mod repeats;
mod replicas;
