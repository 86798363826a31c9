//! A tenant's life and a project's end, on the control loop.

mod belongings;
mod build;
mod removal;
mod teardown;
mod tenant;

use std::time::Duration;

use reconcile::Outcome;

pub use self::belongings::Belongings;
pub(crate) use self::{removal::Removals, tenant::Lifecycle};

/// Short, because the services that we call hold each call while their work settles.
const PAUSE: Duration = Duration::from_millis(50);

fn wait(what: &str, reason: &str) -> Outcome {
    Outcome::wait(explain(what, reason), PAUSE)
}

/// Adds the other service's reason, if it gave one.
fn explain(what: &str, reason: &str) -> String {
    if reason.is_empty() { what.to_owned() } else { format!("{what}: {reason}") }
}
