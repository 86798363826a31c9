//! A module for each device.
//!
//! An `Unavailable` error may pass, and any other is a refusal. Details can reach tenants, so what
//! a device said goes into the error's cause, which is only logged.

pub mod ndfc;
pub mod ufm;
