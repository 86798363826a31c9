//! The site API, with sites in the database.

mod cloud_certificates;
mod compatibility;
mod holders;
#[path = "../sites/suite.rs"]
pub mod suite;

use self::suite::client::Listener;
use crate::harness::{Shared, Site, Stack};

suite::site_suite!(shared);

async fn shared() -> Site {
    static STACK: Shared = Shared::new();
    STACK.site(Stack::start_replicated(2, 1, suite::OVERRIDES)).await
}

/// In the compatibility mode, where `client/workflows` may ask for certificates.
async fn compatible() -> (Site, Listener) {
    const OVERRIDES: &str = "
        [site-manager.compatibility]
        enabled = true
        callers = ['spiffe://gpuaas/client/workflows', 'trusted.client.temporal.local']
        server_names = ['sites.example.com']";
    static STACK: Shared = Shared::new();
    listening(STACK.site(Stack::start(1, OVERRIDES)).await).await
}

async fn listening(stack: Site) -> (Site, Listener) {
    let listener = Listener::of(&stack, "site-manager").await;
    (stack, listener)
}
