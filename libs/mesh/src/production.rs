//! Production mode, in which a process refuses dev keys and the simulator.

mod keys;
mod screen;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use self::{
    keys::{check_key, check_settings},
    screen::{Screen, Unanswered},
};
use crate::config::Settings;

/// The simulator's name for itself: a header of each HTTP answer, and a part of its SSH banner.
const SIMULATOR: &str = "gpuaas-simulator";

static IS_ON: AtomicBool = AtomicBool::new(false);

/// Checks the settings, and has every driver of this process refuse the simulator from now on.
pub fn enter(settings: &Settings) -> anyhow::Result<()> {
    check_settings(settings)?;
    IS_ON.store(true, Relaxed);
    Ok(())
}

pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Whether the SSH server that sent this banner must not be logged in to.
pub fn refuses_ssh_server(banner: &[u8]) -> bool {
    is_on() && String::from_utf8_lossy(banner).contains(SIMULATOR)
}

/// Work waits on it, since an operator can put the address right.
pub fn refusal(device: &str) -> domain::Error {
    tracing::error!(device, "production mode refuses the simulator");
    domain::Error::unavailable(format!("{device} is the simulator, which production mode refuses"))
}
