//! The loops: one keeps each network's clock, one is each device's only writer, and one meters
//! InfiniBand traffic.

mod firewall;
mod members;
mod networks;
mod partition;
mod patrol;
mod ports;
mod spares;
mod traffic;
mod uplink;
mod vrf;
mod wiring;
mod writers;

pub use firewall::enforce;
pub use networks::Networks;
pub use ports::rewire;
pub use traffic::Meter;
pub use wiring::Wiring;
pub use writers::Writers;
