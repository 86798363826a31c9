//! The gRPC contract, and what is derived from its descriptors.
//!
//! An RPC is declared once, in a `.proto` file. [`Rpc`] reads its rule and HTTP binding back, so
//! that routes, authorization and the OpenAPI document cannot drift from it.

pub mod catalogue;
mod codec;
mod inspection;
pub mod json;
mod redact;
mod rpc;
pub mod time;

use std::sync::LazyLock;

pub use generated::{google::api::HttpBody, gpuaas::*};
use prost_reflect::DescriptorPool;
pub use rpc::{Access, Binding, Caller, ContractError, Rpc, is_audited, is_required, is_sensitive};

#[allow(clippy::all, unused_qualifications, dead_code)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/generated.rs"));
}

/// The whole contract as an encoded `FileDescriptorSet`, with comments and options.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The whole contract, for reflection. It has no comments, which would cost every process megabytes.
pub fn pool() -> &'static DescriptorPool {
    const BARE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/bare.bin"));
    #[expect(
        clippy::expect_used,
        reason = "the build script encoded these bytes from a valid pool"
    )]
    static POOL: LazyLock<DescriptorPool> =
        LazyLock::new(|| DescriptorPool::decode(BARE).expect("valid descriptors"));
    &POOL
}
