//! `gpuaas pki sign-issuer`: all that an offline root ever does.

use std::{
    io::{Write, stdout},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, ensure};
use pki::{Leaf, Lifetimes, Root};

use super::BUNDLE;
use crate::saved;

#[derive(clap::Args)]
pub struct Options {
    /// Holds ca.key and ca.pem.
    #[arg(long)]
    dir: PathBuf,
    /// Sign with a new root, which takes the present one's place in the directory.
    #[arg(long)]
    new_root: bool,
    /// How long the intermediate lasts, if the root does [default: 1825d]
    #[arg(long, value_name = "DURATION", value_parser = lifetime)]
    lifetime: Option<Duration>,
    /// How long the new root lasts [default: 7300d]
    #[arg(long, value_name = "DURATION", value_parser = lifetime, requires = "new_root")]
    root_lifetime: Option<Duration>,
    /// `next_issuer_request` from GET /api/pki, or - for standard input.
    request: PathBuf,
}

/// Within the bounds of site-manager's own `lifetimes`.
fn lifetime(text: &str) -> anyhow::Result<Duration> {
    let lifetime = humantime::parse_duration(text)?;
    let allowed = Duration::from_secs(5)..=Duration::from_hours(24 * 36500);
    ensure!(allowed.contains(&lifetime), "it must be from 5s to 36500d");
    Ok(lifetime)
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let (dir, defaults) = (&options.dir, Lifetimes::default());
    let request = saved::signing_request(&options.request)?;
    let mut root = Root::load(dir)
        .with_context(|| format!("{} must hold ca.key and its {BUNDLE}", dir.display()))?;
    if options.new_root {
        root = root.successor(options.root_lifetime.unwrap_or(defaults.root))?;
    }
    let chain = root.sign_issuer(&request, options.lifetime.unwrap_or(defaults.issuer))?;
    // Before the chain goes out, so that nothing comes to rest on a key that was lost.
    if options.new_root {
        root.save(dir)?;
        eprintln!("{} now holds a new root. To sign again, leave out --new-root.", dir.display());
    }
    stdout().write_all(chain.as_bytes())?;
    eprintln!("The intermediate lasts until {}.", Leaf::from_pem(&chain)?.not_after);
    Ok(())
}
