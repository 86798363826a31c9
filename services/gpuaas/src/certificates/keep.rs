//! `gpuaas pki keep`: renewal for programs that can only reload their files.

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use mesh::{
    keeper::{Keeper, Renewed},
    trust,
};
use pki::{Credentials, Roots, files::Pair};
use serde_json::json;
use tokio::time::sleep;
use url::Url;

use super::{BUNDLE, Holder};
use crate::{
    link::{self, Bundle, Failure, Granted, Link},
    process::{self, Streak},
    saved,
};

#[derive(clap::Args)]
pub struct Options {
    /// The sites' listener, such as https://sites.example.com:8100.
    #[arg(long, value_parser = link::url)]
    url: Url,
    /// Holds NAME.key, NAME.pem and ca.pem.
    #[arg(long, default_value = "pki")]
    dir: PathBuf,
    /// The roots of the listener's own certificate, if ca.pem does not have them.
    #[arg(long, value_name = "FILE")]
    server_ca: Option<PathBuf>,
    /// How often to ask for the roots.
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = interval)]
    interval: Duration,
    /// `portal` or `client/NAME`.
    #[arg(value_name = "NAME", value_parser = client)]
    holder: Holder,
}

fn interval(text: &str) -> anyhow::Result<Duration> {
    let interval = humantime::parse_duration(text)?;
    ensure!(interval >= Duration::from_secs(1), "it must be at least 1s");
    Ok(interval)
}

/// A client may also go by the name of its files.
fn client(text: &str) -> anyhow::Result<Holder> {
    let holder = match text.parse() {
        Err(_) if !text.contains('/') => format!("client/{text}").parse()?,
        parsed => parsed?,
    };
    ensure!(matches!(holder, Holder::Portal | Holder::Client(_)), "services renew their own");
    Ok(holder)
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    process::start_logging();
    process::until_stopped(keep(options)).await
}

async fn keep(Options { url, dir, server_ca, interval, holder }: Options) -> anyhow::Result<()> {
    let bundle = Bundle::open(dir.join(BUNDLE))?;
    let servers = match &server_ca {
        Some(path) => saved::roots(path).context("--server-ca")?,
        None => bundle.roots.clone(),
    };
    let keeper = load(&dir, &holder, &bundle.roots)?;
    let member = Link::new(&url, &servers, Some(keeper.credentials()))?;
    // The roots are for anyone, and so keep coming whatever becomes of the certificate.
    let stranger = Link::new(&url, &servers, None)?;
    let not_after = keeper.credentials().leaf().not_after;
    tracing::info!(name = holder.name(), %not_after, "keeping the certificate");

    let renewing = keeper.renew(|own| async {
        let granted = ask(&member, own).await?;
        bundle.learn(&granted.cacertificate)?;
        Ok(Renewed::from(granted.certificate))
    });
    let server_file = server_ca.clone().unwrap_or_default();
    tokio::select! {
        never = renewing => match never {},
        never = follow(&bundle, &stranger, interval) => match never {},
        never = trust::reload(bundle.roots.clone(), bundle.path.clone()) => match never {},
        never = trust::reload(servers, server_file), if server_ca.is_some() => match never {},
    }
}

pub fn load(dir: &Path, holder: &Holder, roots: &Roots) -> anyhow::Result<Keeper> {
    let files = Pair::named(dir, holder.name());
    let keeper = Keeper::load("client", files.clone(), ["--dir"; 2], roots)?;
    let leaf = keeper.credentials().leaf();
    let path = files.certificate.display();
    ensure!(leaf.identity == holder.identity(), "{path} is someone else's: {}", leaf.subject);
    Ok(keeper)
}

/// `link` must show `own`.
pub async fn ask(link: &Link, own: Credentials) -> anyhow::Result<Granted> {
    match link.post("/v1/pki/renew", &json!({ "csr": own.signing_request()? })).await {
        Ok(granted) => Ok(granted),
        Err(failure @ (Failure::Revoked | Failure::Expired | Failure::UnknownRoot)) => {
            Err(failure).context("a new key is needed, from `gpuaas pki issue`")
        }
        Err(failure) => {
            sleep(failure.asked_pause()).await;
            Err(failure.into())
        }
    }
}

async fn follow(bundle: &Bundle, link: &Link, interval: Duration) -> Infallible {
    let mut streak = Streak::new("refreshing the roots");
    loop {
        streak.note(async { bundle.learn(&link.get("/v1/pki/bundle").await?) }.await);
        sleep(interval).await;
    }
}
