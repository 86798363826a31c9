//! The gRPC handlers. They validate and record what is wanted; the control loop does the rest.

mod passports;
mod tenants;

pub use passports::PassportApi;
pub use tenants::TenantApi;
