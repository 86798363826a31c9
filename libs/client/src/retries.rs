//! Which policy a request is retried under.

use mesh::retry::{Breaker, Policy};
use prost::Name;
use proto::{
    baremetal::v1::AllocateRequest,
    metering::v1::{ExportCsvRequest, GetQuotaRequest, GetUsageRequest},
};

/// A policy for each kind of request. The defaults are those agreed with the portal.
#[derive(Clone, Copy, Debug)]
pub struct Retries {
    pub orders: Policy,
    pub quota: Policy,
    /// Usage, as JSON or as CSV.
    pub exports: Policy,
    pub other: Policy,
}

impl Default for Retries {
    fn default() -> Self {
        Self {
            orders: Policy::NODE_PROVISIONING,
            quota: Policy::QUOTA_CHECK,
            exports: Policy::METERING_EXPORT,
            other: Policy::UNAVAILABLE,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Breakers {
    orders: Breaker,
    quota: Breaker,
    exports: Breaker,
    pub(crate) other: Breaker,
}

impl Breakers {
    pub(crate) fn new(retries: Retries) -> Self {
        Self {
            orders: Breaker::new("the API for orders", retries.orders),
            quota: Breaker::new("the API for quota", retries.quota),
            exports: Breaker::new("the API for usage", retries.exports),
            other: Breaker::new("the API", retries.other),
        }
    }

    pub(crate) fn of<M: Name>(&self) -> &Breaker {
        match M::NAME {
            AllocateRequest::NAME => &self.orders,
            GetQuotaRequest::NAME => &self.quota,
            GetUsageRequest::NAME | ExportCsvRequest::NAME => &self.exports,
            _ => &self.other,
        }
    }
}
