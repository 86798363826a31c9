//! The parts that pages are made of. All text goes through maud, which escapes it.

pub mod chart;
mod form;
mod format;
pub mod layout;
mod navigation;
mod parts;
mod timeline;
mod word;

pub use self::{form::*, format::*, parts::*, timeline::timeline, word::Word};
