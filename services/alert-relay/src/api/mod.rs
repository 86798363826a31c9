//! The gRPC handlers.

mod dead_letters;
mod events;
