//! orbiter-auth on real PostgreSQL, against an identity provider on loopback.

#![allow(clippy::expect_used, clippy::unwrap_used)]

mod audit;
mod fixture;
mod keys;
mod passports;
mod projects;
mod provider;
mod realms;
mod settings;
mod tenants;
mod tokens;
mod walls;
