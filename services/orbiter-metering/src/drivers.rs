//! The outside systems.

pub mod prometheus;
