//! Drives the REST API against real processes and stores, and checks the simulated devices.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod acceptance;
mod alerts;
mod apps;
mod audit;
mod bad_input;
mod billing;
mod certificates;
mod cleaning;
mod cli;
mod clusters;
mod collector;
mod commands;
mod console;
mod edge;
mod failures;
mod fleet;
mod flow;
#[path = "../harness/mod.rs"]
mod harness;
mod healing;
mod identity;
mod isolation;
mod joining;
mod manual;
mod mesh;
mod monitoring;
mod outages;
mod parsers;
mod production;
mod rate_limits;
mod released;
mod repeats;
mod replicas;
mod secrets;
mod serving;
mod sites;
mod syslog;
mod upgrades;
mod walls;
