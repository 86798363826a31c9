//! The outside systems.
//!
//! An error is `Unavailable` if it may pass, and anything else for a lasting refusal. Its detail
//! can reach a tenant, so addresses and whatever a host printed go only into its cause.

pub mod gateway;
pub mod lustre;
pub mod metering;
pub mod ssh;

use anyhow::Context;

use self::{gateway::Gateways, lustre::Lustre};
use crate::Config;

/// Those that the site has. It connects to nothing yet.
pub(crate) fn open(config: &Config) -> anyhow::Result<(Option<Lustre>, Option<Gateways>)> {
    let lustre = config.lustre.as_ref().map(Lustre::new).transpose()?;
    let needed = || config.lustre.as_ref().context("bad setting `nfs`: it needs [lustre]");
    Ok((lustre, config.nfs.as_ref().map(|nfs| Gateways::new(nfs, needed()?)).transpose()?))
}
