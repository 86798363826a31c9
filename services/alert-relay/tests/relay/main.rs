//! The relay on a real PostgreSQL, delivering to a portal on loopback.

#![allow(clippy::unwrap_used)]

mod alerts;
mod dead_letters;
mod delivery;
mod destinations;
mod feed;
mod portal;
mod serving;
mod settings;
mod subscriptions;
mod support;
