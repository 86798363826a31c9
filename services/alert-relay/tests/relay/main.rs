//! The relay on a real PostgreSQL, delivering to a portal on loopback.

#![allow(clippy::unwrap_used)]

mod dead_letters;
mod delivery;
mod portal;
mod serving;
mod settings;
mod support;
