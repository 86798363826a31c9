//! `gpuaas pki issue`: the way back in, for a holder that can no longer renew.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use pki::{
    Certificate, Key, Leaf, Profile, SigningRequest,
    files::{self, Pair},
};
use site_manager::{Ca, Config};
use tokio::time::timeout;
use tracing::Level;

use super::{BUNDLE, Holder};
use crate::saved;

/// A service would wait for its database for ever. A person should not.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Options {
    /// site-manager's TOML file. Variables such as GPUAAS__DATABASE__URL override it.
    #[arg(long, short, env = "GPUAAS_CONFIG")]
    config: Option<PathBuf>,
    /// Where to write NAME.key, NAME.pem and ca.pem.
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// For `api`: a name or address under which clients reach it. Repeat it for more.
    #[arg(long = "host", value_name = "HOST")]
    hosts: Vec<String>,
    /// A signing request in PEM, for a key that was made elsewhere.
    #[arg(long, value_name = "FILE")]
    request: Option<PathBuf>,
    /// A service's name, `portal`, `client/NAME` or `api`.
    #[arg(value_name = "NAME")]
    holder: Holder,
}

/// An order that has been checked as far as it can be without the CA.
pub struct Order {
    profile: Profile,
    request: SigningRequest,
    /// `None` if it stays elsewhere.
    key: Option<String>,
    files: Pair,
    bundle: PathBuf,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let warnings = tracing_subscriber::fmt().with_max_level(Level::WARN).with_target(false);
    warnings.without_time().with_writer(std::io::stderr).init();

    let Options { config, out, hosts, request, holder } = options;
    let config: Config = mesh::config::load(config.as_deref())?;
    config.validate()?;
    let request = request.as_deref().map(saved::signing_request).transpose()?;
    let order = Order::new(&holder, hosts, request, &out)?;
    let ca = open(&config).await?;
    fs::create_dir_all(&out).with_context(|| format!("cannot make {}", out.display()))?;
    let leaf = order.fill(&ca).await?;

    let name = holder.name();
    let key = order.key.map(|_| format!("{name}.key, ")).unwrap_or_default();
    println!("Wrote {key}{name}.pem and {BUNDLE} to {}.", out.display());
    println!("The certificate is {}, and lasts until {}.", leaf.fingerprint, leaf.not_after);
    Ok(())
}

pub async fn open(config: &Config) -> anyhow::Result<Ca> {
    let opened =
        async { Ca::open(config, site_manager::store::connect(&config.database).await?).await };
    timeout(PATIENCE, opened).await.ok().with_context(|| {
        format!("the database at `database.url` did not answer within {PATIENCE:?}")
    })?
}

impl Order {
    pub fn new(
        holder: &Holder,
        hosts: Vec<String>,
        request: Option<SigningRequest>,
        out: &Path,
    ) -> anyhow::Result<Self> {
        let is_api = matches!(holder, Holder::Api);
        ensure!(is_api || hosts.is_empty(), "--host is only for `api`");
        ensure!(!is_api || !hosts.is_empty(), "`api` needs at least one --host");
        let files = Pair::named(out, holder.name());
        check_replaceable(&files, holder, request.as_ref())?;

        let (request, key) = match request {
            Some(request) => (request, None),
            None => {
                let key = if is_api { Key::generate_rsa() } else { Key::generate() }?;
                (SigningRequest::from_pem(&key.signing_request()?)?, Some(key.to_pem()))
            }
        };
        ensure!(!is_api || request.is_rsa(), "`api` needs an RSA key, for the portal's TLS 1.2");
        let profile = holder.identity().map_or(Profile::Server(hosts), Profile::Member);
        Ok(Self { profile, request, key, files, bundle: out.join(BUNDLE) })
    }

    pub async fn fill(&self, ca: &Ca) -> anyhow::Result<Leaf> {
        let issued = timeout(PATIENCE, ca.issue_by_hand(&self.request, &self.profile)).await;
        let chain = issued.context("the database did not answer")?.context("cannot issue it")?;
        // The roots first, since a running service takes no certificate that it cannot trace.
        self.write_bundle(ca)?;
        match &self.key {
            Some(key) => self.files.write(&chain, key)?,
            None => files::write_public(&self.files.certificate, &chain)?,
        }
        Ok(Leaf::from_pem(&chain)?)
    }

    /// Roots that an operator has added to the file stay.
    fn write_bundle(&self, ca: &Ca) -> anyhow::Result<()> {
        let present = files::read_if_present(&self.bundle)?.unwrap_or_default();
        let mut roots = Certificate::all_in(&ca.bundle())?;
        for root in Certificate::all_in(&present).unwrap_or_default() {
            if !roots.contains(&root) && !ca.has_retired(&root.facts.fingerprint) {
                roots.push(root);
            }
        }
        let bundle: String = roots.iter().map(Certificate::to_pem).collect();
        Ok(files::write_public(&self.bundle, &bundle)?)
    }
}

/// Neither someone else's files, nor half of a pair.
fn check_replaceable(
    files: &Pair,
    holder: &Holder,
    request: Option<&SigningRequest>,
) -> anyhow::Result<()> {
    let certificate = files::read_if_present(&files.certificate)?;
    if let Some(leaf) = certificate.as_deref().and_then(|pem| Leaf::from_pem(pem).ok()) {
        let path = files.certificate.display();
        ensure!(leaf.identity == holder.identity(), "{path} is someone else's: {}", leaf.subject);
    } else if let (None, None, Holder::Client(_)) = (certificate, request, holder) {
        // It could be a former root's.
        ensure!(!files.key.exists(), "{} is some other key; move it away", files.key.display());
    }
    if let Some(request) = request
        && let Some(key) = files::read_if_present(&files.key)?
    {
        ensure!(
            Key::from_pem(&key).is_ok_and(|key| key.fingerprint() == request.key()),
            "{} is not the key of the request; replace it, or use another --out",
            files.key.display()
        );
    }
    Ok(())
}
