//! The simulator, through the protocols that it speaks.
#![allow(clippy::unwrap_used, reason = "a helper's failure is the test's failure")]

mod client;
mod keycloak;
mod lustre;
mod maas;
mod ndfc;
mod portal;
mod ufm;
mod world;
