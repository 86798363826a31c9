//! MAAS, and the services below this one.

pub mod maas;
mod peers;

pub use maas::Maas;
pub use peers::{Peers, Settling};
