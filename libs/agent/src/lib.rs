//! The node agent's protocol and task catalogue, over a [`Host`].

mod bootstrap;
mod host;
pub mod task;

pub use bootstrap::Bootstrap;
pub use host::{Gpu, Host};
