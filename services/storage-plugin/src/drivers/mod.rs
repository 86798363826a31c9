//! The outside systems.
//!
//! An error is `Unavailable` if it may pass, and anything else for a lasting refusal. Its detail
//! can reach a tenant, so addresses and whatever a host printed go only into its cause.

pub mod gateway;
pub mod lustre;
pub mod metering;
pub mod ssh;
