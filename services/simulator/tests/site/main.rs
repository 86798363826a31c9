//! The simulator, through the protocols that it speaks.
#![allow(clippy::unwrap_used, reason = "a helper's failure is the test's failure")]

mod client;
mod exporters;
mod keycloak;
mod lustre;
mod maas;
mod ndfc;
mod ndfc_settings;
mod panos;
mod portal;
mod ufm;
mod world;
