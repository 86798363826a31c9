//! site-manager on real PostgreSQL, with a real authority.

#![allow(clippy::unwrap_used)]

mod certificates;
mod settings;
