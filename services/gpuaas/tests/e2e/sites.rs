//! The site API, with sites in the database.

mod cloud_certificates;
mod compatibility;
mod holders;
#[path = "../sites/suite.rs"]
pub mod suite;

use tokio::sync::OnceCell;

use self::suite::client::Listener;
use crate::harness::{Site, Stack};

suite::site_suite!(shared);

async fn shared() -> Site {
    static STACK: OnceCell<Stack> = OnceCell::const_new();
    let stack = STACK.get_or_init(|| Stack::start_replicated(2, 1, suite::OVERRIDES));
    Site::await_ready(&stack.await.dir).await
}

/// In the compatibility mode, where `client/workflows` may ask for certificates.
async fn compatible() -> (Site, Listener) {
    const OVERRIDES: &str = "
        [site-manager.compatibility]
        enabled = true
        callers = ['spiffe://gpuaas/client/workflows', 'trusted.client.temporal.local']
        server_names = ['sites.example.com']";
    static STACK: OnceCell<Stack> = OnceCell::const_new();
    listening(Site::await_ready(&STACK.get_or_init(|| Stack::start(1, OVERRIDES)).await.dir).await)
        .await
}

async fn listening(stack: Site) -> (Site, Listener) {
    let listener = Listener::of(&stack, "site-manager").await;
    (stack, listener)
}
