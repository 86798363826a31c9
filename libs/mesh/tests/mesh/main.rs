//! The parts of the mesh that need no network.

#![cfg(test)]

mod retry;
mod settings;
