//! Handlers validate, and record what is wanted.

mod agent;
mod fleet;
mod nodes;
mod registration;
mod wish;

pub use agent::AgentApi;
pub use fleet::FleetApi;
pub use nodes::NodeApi;

type Reply<T> = Result<tonic::Response<T>, tonic::Status>;

/// Parses a field that may be left empty.
fn optional<T>(field: &str, text: &str) -> domain::Result<Option<T>>
where
    T: std::str::FromStr<Err: std::fmt::Display>,
{
    (!text.is_empty()).then(|| domain::parse(field, text)).transpose()
}
