//! The service and its loops, against the simulator and a real MongoDB.

#![allow(clippy::unwrap_used, clippy::panic)]

mod checks;
mod failover;
mod firewall;
mod ndfc;
mod networks;
mod operator;
mod patrol;
mod placements;
mod pools;
mod recovery;
mod relay;
mod settings;
mod site;
mod traffic;
mod ufm;
mod user;
mod vpcs;
