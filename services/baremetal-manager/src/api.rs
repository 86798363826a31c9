//! Handlers validate, and record what is wanted.

mod agent;
mod fleet;
mod nodes;
mod registration;
mod wish;

pub use agent::AgentApi;
pub use fleet::FleetApi;
pub use nodes::NodeApi;
