//! What is stored, and the rules for changing it.

mod directory;
mod mapping;
mod names;

pub use directory::{Directory, DirectoryPhase, Files, Layout, Removal};
pub use mapping::{Mapping, MappingPhase, Place, Wish};
pub use names::{IbAddress, LustreProject, NodemapName};
