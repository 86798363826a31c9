#![allow(clippy::unwrap_used)]

mod authority;
mod fixture;
mod handshakes;
mod init;
mod trust;
