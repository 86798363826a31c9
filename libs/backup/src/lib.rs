//! Encrypted dumps of the databases and the CA, and their way back.
//!
//! A backup is a folder of compressed, sealed parts, and a sealed [`Manifest`] that names each with
//! its checksum and is written last. A dump holds data only: the schema comes from the migrations,
//! so an old backup loads into any later release, and into any later version of its store.

mod archive;
mod config;
mod database;
mod files;
mod load;
mod manifest;
mod mongo;
mod postgres;
mod take;

pub use archive::Archive;
pub use config::Config;
pub use database::{Database, Hold, Stage};
pub use files::extract_files;
pub use load::{Load, Target, hold};
pub use manifest::{BackupId, Manifest};
pub use take::take;
