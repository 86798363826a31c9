//! The outside systems that the service talks to.

pub mod keycloak;
pub mod keycloak_admin;
