//! Tenants and their projects.

mod project;
mod spec;
mod tenant;

pub use project::Project;
pub(crate) use spec::project_name;
pub use spec::{Quota, Rules, Spec};
pub(crate) use tenant::view;
pub use tenant::{Layer, Phase, Tenant};
