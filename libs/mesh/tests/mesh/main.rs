//! The parts of the mesh that need no store and no other process.

#![cfg(test)]

mod failover;
mod login;
mod outside;
mod production;
mod replicas;
mod retry;
mod sentry;
mod settings;
