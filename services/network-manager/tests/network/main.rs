//! The service and its loops, against the simulator and a real MongoDB.

#![allow(clippy::unwrap_used, clippy::panic)]

mod networks;
mod placements;
mod relay;
mod settings;
mod site;
