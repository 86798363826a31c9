//! The client against an API that answers as it is told.

#![cfg(test)]

mod api;
mod retries;
mod tokens;
