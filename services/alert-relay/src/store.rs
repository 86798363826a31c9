//! The queries.

pub mod alerts;
pub mod dead_letters;
pub mod endpoints;
pub mod events;
pub mod fleet;
pub mod heartbeat;
pub mod lanes;

use sqlx::migrate::Migrator;

pub static MIGRATIONS: Migrator = sqlx::migrate!();
