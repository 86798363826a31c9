//! The certificates that a stack starts with.

use std::path::Path;

use anyhow::Context;
use domain::{Service, time};
use pki::{Leaf, files::Pair};
use site_manager::Config;

use crate::{
    LOOPBACK_HOSTS,
    certificates::{
        BUNDLE, Holder,
        issue::{self, Order},
    },
};

/// Makes the first ones. A directory that lay idle gets new ones for those past their grace period.
pub async fn provide(dir: &Path, config: &Config) -> anyhow::Result<()> {
    if !dir.join(BUNDLE).exists() {
        return Ok(pki::init_for_dev(&config.lifetimes, dir, &LOOPBACK_HOSTS.map(String::from))?);
    }
    let services = Service::ALL.iter().copied().map(Holder::Service);
    let mut orders = Vec::new();
    for holder in services.chain([Holder::Portal, Holder::Api]) {
        // Damaged files are for their holder to report.
        let leaf = Pair::named(dir, holder.name()).read().and_then(|it| Leaf::from_pem(&it.0));
        if let Ok(leaf) = leaf
            && leaf.not_after + config.authority.grace < time::now()
        {
            let hosts = if leaf.identity.is_none() { leaf.hosts } else { Vec::new() };
            orders.push(Order::new(&holder, hosts, None, dir)?);
        }
    }
    if !orders.is_empty() {
        let ca = issue::open(config).await?;
        for order in orders {
            order.fill(&ca).await.context("cannot replace an expired certificate")?;
        }
    }
    Ok(())
}

/// Gives a client its first certificate, or a new one if the directory lay idle past the last.
pub async fn provide_client(dir: &Path, config: &Config, holder: &Holder) -> anyhow::Result<()> {
    let leaf = Pair::named(dir, holder.name()).read().and_then(|it| Leaf::from_pem(&it.0));
    if leaf.is_ok_and(|leaf| !leaf.has_expired()) {
        return Ok(());
    }
    let order = Order::new(holder, Vec::new(), None, dir)?;
    let issued = order.fill(&issue::open(config).await?).await;
    issued.map(drop).with_context(|| format!("cannot issue {}'s certificate", holder.name()))
}
