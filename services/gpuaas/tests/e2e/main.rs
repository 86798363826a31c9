//! Drives the REST API against real processes and stores, and checks the simulated devices.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod access;
mod audit;
mod bad_input;
mod cleaning;
mod collector;
mod commands;
mod edge;
mod failures;
mod flow;
#[path = "../harness/mod.rs"]
mod harness;
mod identity;
mod mesh;
mod outages;
mod rate_limits;
mod repeats;
mod replicas;
mod secrets;
mod walls;
