#![allow(clippy::unwrap_used, clippy::panic)]

mod json;
mod rules;
