//! The workflows: a function for each phase.

mod machine;
mod node;
mod order;
mod provision;

use std::time::Duration;

pub use machine::MachineFlow;
pub use node::NodeFlow;
pub use order::OrderFlow;
use reconcile::Outcome;

use crate::{
    config::Deadlines,
    drivers::{Maas, Peers},
    store::Store,
};

/// What the workflows act on.
pub struct Site {
    pub store: Store,
    pub maas: Maas,
    pub peers: Peers,
    pub deadlines: Deadlines,
}

/// For a call that itself waits a moment for progress, and so can be repeated almost at once.
fn ask_again(reason: impl Into<String>) -> Outcome {
    Outcome::wait(reason, Duration::from_millis(100))
}
