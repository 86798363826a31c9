//! What is stored, and the rules for changing it.

mod admission;
mod allowance;
mod directory;
mod duty;
mod exports;
mod mapping;
mod names;
mod usage;
mod volume;

pub use admission::{Admission, AdmissionPhase};
pub use allowance::{Allowance, Size};
pub use directory::{Directory, DirectoryPhase, Files, Layout, Removal};
pub use duty::Duty;
pub use exports::{Access, Exports, Rule, Served, Ticket};
pub use mapping::{Guest, Mapping, MappingPhase, Place, Wish};
pub use names::{IbAddress, LustreProject, NodemapName, Plot, overlap};
pub use usage::Reading;
pub use volume::{Grant, Volume, VolumePhase};
