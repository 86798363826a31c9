//! Checks our side of each protocol against someone else's implementation of the other side.
//!
//! Run `.ci/install` once, then `cargo test --workspace --test interop`.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod grpcurl;
// The end-to-end tests use the rest of it.
#[allow(dead_code, unused_imports)]
#[path = "../harness/mod.rs"]
mod harness;
mod libmaas;
mod lustre;
mod oidc;
mod openapi;
mod openssl;
mod s3;
mod sshd;
mod tools;
mod webhooks;
