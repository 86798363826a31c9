//! A function for each phase.
//!
//! The two workflows meet in one rule: no range may be added to a nodemap that is being taken
//! apart, since one without its fileset shows the whole file system. A mapping stores its place and
//! then looks at the directory; a teardown stores its phase and then looks for places. Whichever
//! comes second sees the other.

mod directory;
mod mapping;

use std::convert::Infallible;

use domain::{Error, Result};

pub use self::{directory::Directories, mapping::Mappings};
use crate::{drivers::lustre::Lustre, store::Store};

/// No step here writes to another record.
type Step = reconcile::Step<Infallible>;

/// What both workflows work with.
pub struct Context {
    pub store: Store,
    /// `None` on a site without Lustre.
    pub lustre: Option<Lustre>,
}

impl Context {
    /// For a record that has something on Lustre, and so cannot skip it.
    fn lustre(&self) -> Result<&Lustre> {
        self.lustre.as_ref().ok_or_else(|| Error::unavailable("Lustre is no longer configured"))
    }
}
