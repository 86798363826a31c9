//! The gRPC contract, and what is derived from its descriptors.
