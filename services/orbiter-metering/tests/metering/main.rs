//! The handlers, on a real PostgreSQL.

#![allow(clippy::unwrap_used)]

mod bill;
mod quota;
mod rates;
mod support;
mod usage;
