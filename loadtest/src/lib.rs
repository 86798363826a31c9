//! Tortures and measures `gpuaas dev` from the outside.
//!
//! Nothing here shares a type with the product, so the two cannot agree by construction.

pub mod api;
pub mod audit;
pub mod bench;
pub mod site;
pub mod torture;
pub mod wait;
