//! The app platform, on simulated machines. The interop suite runs a real container.

mod catalog;
mod ingress;
mod instances;
mod manifests;
mod members;

use serde_json::json;

use crate::harness::{Shared, Site, Stack, Tenant};

async fn onboard(tenant: &str) -> (Site, Tenant) {
    static SHARED: Shared = Shared::new();
    let site = SHARED.site(Stack::start(28, "")).await;
    let tenant = site.onboard(tenant, json!({})).await;
    (site, tenant)
}
