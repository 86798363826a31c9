//! Checks our side of each protocol against someone else's implementation of the other side.
//!
//! Run `.ci/install` once, then `cargo test --workspace --test interop`.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod alerts;
mod apps;
mod asyncapi;
mod backups;
mod bootstrap;
mod browser;
mod chart;
mod clusters;
mod credentials_manager;
mod daemon;
mod deploy;
mod failover;
mod focus;
mod grpcurl;
// The end-to-end tests use the rest of it.
#[allow(dead_code, unused_imports)]
#[path = "../harness/mod.rs"]
mod harness;
mod kubernetes;
mod libmaas;
mod lustre;
mod minio;
mod oidc;
mod openapi;
mod openssl;
mod panos;
mod portal_guide;
mod python_client;
mod release;
mod s3;
mod schemathesis;
mod smtp;
mod sshd;
#[path = "../sites/suite.rs"]
mod suite;
// The metering tests use the rest of it.
#[allow(dead_code, unused_imports)]
#[path = "../../../orbiter-metering/tests/metering/support.rs"]
mod support;
mod sushy;
mod tools;
mod vault;
mod victoria_metrics;
mod webhooks;
