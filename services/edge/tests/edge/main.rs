#![allow(clippy::unwrap_used, clippy::panic)]

mod api;
mod backend;
mod limiter;
mod openapi;
mod revocation;
mod routes;
mod settings;
mod stack;
