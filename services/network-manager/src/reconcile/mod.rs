//! The two loops: one keeps each network's clock, and the other is each device's one writer.

mod members;
mod networks;
mod partition;
mod ports;
mod vrf;
mod wiring;
mod writers;

pub use networks::Networks;
pub use writers::Writers;
