//! MAAS, and the services below this one.

mod inspectors;
pub mod maas;
mod peers;
pub mod redfish;

pub use inspectors::Inspectors;
pub use maas::Maas;
pub use peers::{Peers, Settling};
pub use redfish::{Redfish, RedfishConfig};
