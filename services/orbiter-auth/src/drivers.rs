//! The outside systems that the service talks to.

pub mod keycloak_admin;
pub mod oidc;
