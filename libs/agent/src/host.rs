//! The machine, as the agent sees it.

use std::io;

/// Everything that the agent reads from its machine or does to it.
pub trait Host: Send + Sync {
    /// The addresses of the Ethernet ports, as `aa:bb:cc:dd:ee:ff`.
    fn mac_addresses(&self) -> impl Future<Output = io::Result<Vec<String>>> + Send;

    fn gpus(&self) -> impl Future<Output = io::Result<Vec<Gpu>>> + Send;

    /// Stops the tenant's workloads, and returns once they have ended.
    fn drain(&self) -> impl Future<Output = io::Result<()>> + Send;

    /// What [`Host::save_state`] last stored, if anything.
    fn load_state(&self) -> impl Future<Output = io::Result<Option<String>>> + Send;

    /// Replaces the agent's state atomically and durably. It holds a private key.
    fn save_state(&self, state: &str) -> impl Future<Output = io::Result<()>> + Send;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpu {
    pub uuid: String,
    /// As `nvidia-smi` names it.
    pub model: String,
}
