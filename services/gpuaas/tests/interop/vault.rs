//! A real Vault as the sites' issuer.

mod faults;
mod issuing;
mod server;

use self::server::Vault;
use crate::{harness::Stack, suite::client::Listener};

/// A Vault and a stack of a test's own. `more` is further overrides.
async fn start(more: &str) -> (Vault, Stack, Listener) {
    let vault = Vault::start().await;
    let settings = format!("[site-manager.sites]\nheartbeat = '1s'\n{}\n{more}", vault.settings());
    let stack = Stack::start(1, &settings).await;
    let sites = Listener::trusting(&stack, "site-manager", &vault.root).await;
    (vault, stack, sites)
}
