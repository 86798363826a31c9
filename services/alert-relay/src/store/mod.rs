//! The queries.

pub mod dead_letters;
pub mod deliveries;
pub mod events;

use sqlx::migrate::Migrator;

pub static MIGRATIONS: Migrator = sqlx::migrate!();
