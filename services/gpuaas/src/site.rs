//! `gpuaas site join`: a remote site's side of the bootstrap.

mod handshake;
mod home;
mod member;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use domain::SiteId;
use secrecy::SecretString;
use url::Url;

use self::{home::Home, member::Member};
use crate::{link, process, saved};

#[derive(clap::Subcommand)]
#[command(after_help = cli::examples![
    "site create pune-1 --provider 'Acme Hosting' --org acme",
    "site list",
])]
pub enum Command {
    #[command(flatten)]
    Client(Box<cli::SiteCommand>),
    /// Join with a one-time password, then renew and send heartbeats until SIGINT or SIGTERM.
    Join(Box<Options>),
}

#[derive(clap::Args)]
pub struct Options {
    /// The sites' listener, such as https://sites.example.com:8100.
    #[arg(long, value_parser = link::url)]
    url: Url,
    /// The site's UUID.
    #[arg(long, value_parser = site_id)]
    uuid: SiteId,
    /// Holds the one-time password, or - for standard input. Not needed once it is used.
    #[arg(long, value_name = "FILE")]
    otp_file: Option<PathBuf>,
    /// The roots of the listener's certificate. Read only for a new one-time password.
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Where to keep site.key, site.pem and ca.pem.
    #[arg(long, default_value = "site")]
    dir: PathBuf,
    /// Stop after the first heartbeat.
    #[arg(long)]
    once: bool,
}

fn site_id(text: &str) -> anyhow::Result<SiteId> {
    Ok(domain::text::trim(text).parse()?)
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    process::start_logging();
    process::until_stopped(join(options)).await
}

async fn join(options: Options) -> anyhow::Result<()> {
    let mut home = Home::open(&options.dir, &options.uuid)?;
    if let Some(otp) = options.otp(&home)?.filter(|otp| !home.has_used(otp)) {
        handshake::run(&options, &mut home, &otp).await?;
    }
    ensure!(home.has_joined(), "the site has not joined yet, so --otp-file is needed");
    Member::run(&options, &mut home).await
}

impl Options {
    fn otp(&self, home: &Home) -> anyhow::Result<Option<SecretString>> {
        // A careful operator deletes the file, and leaves the command line as it is.
        let is_gone = |path: &PathBuf| home.has_joined() && path != "-" && !path.exists();
        let Some(path) = self.otp_file.as_ref().filter(|path| !is_gone(path)) else {
            return Ok(None);
        };
        let otp = saved::text(path).with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(home.has_joined() || !otp.is_empty(), "{} is empty", path.display());
        Ok(Some(otp).filter(|otp| !otp.is_empty()).map(SecretString::from))
    }
}
