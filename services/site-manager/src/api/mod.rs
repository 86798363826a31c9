//! The gRPC handlers, and the sites' HTTPS routes.

mod certificates;
pub mod sites;

pub use certificates::CertificateApi;
