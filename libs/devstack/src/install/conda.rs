//! Resolves a package from conda-forge and unpacks it, with its dependencies.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rattler::install::Installer;
use rattler::package_cache::PackageCache;
use rattler_conda_types::{
    Channel, ChannelConfig, GenericVirtualPackage, MatchSpec, RepoDataRecord, Subdir,
};
use rattler_repodata_gateway::Gateway;
use rattler_solve::{SolverImpl, SolverTask, resolvo};

use super::progress::Progress;

const CHANNEL: &str = "conda-forge";

/// The oldest system we support. Solving for it, not for the host, gives everyone the same builds.
const BASELINE: [(&str, &str); 3] = [("__unix", "0"), ("__linux", "4.18"), ("__glibc", "2.28")];

/// A release of a package on conda-forge.
#[derive(Clone, Copy)]
pub struct Package {
    pub name: &'static str,
    pub version: &'static str,
}

impl fmt::Display for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name, self.version)
    }
}

pub(super) struct Conda {
    platform: Subdir,
    channel: Channel,
    client: reqwest::Client,
    gateway: Gateway,
    packages: PackageCache,
}

impl Conda {
    pub fn new(downloads: &Path) -> Result<Self> {
        let platform = platform()?;
        // reqwest verifies servers against the system's CA certificates.
        let client = reqwest::Client::builder()
            .user_agent(concat!("gpuaas/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(20))
            .read_timeout(Duration::from_secs(120))
            .build()
            .context("cannot set up HTTPS; are the system's CA certificates installed?")?;
        let packages = PackageCache::new(downloads.join("packages"));
        let gateway = Gateway::builder()
            .with_client(client.clone())
            .with_cache_dir(downloads.join("index"))
            .with_package_cache(packages.clone())
            .finish();
        let config = ChannelConfig::default_with_root_dir(downloads.to_owned());
        let channel = Channel::from_name(CHANNEL, &config);
        Ok(Self { platform, channel, client, gateway, packages })
    }

    pub async fn install(&self, package: Package, prefix: &Path) -> Result<()> {
        let progress = Progress::start(package);
        let records = self.resolve(package).await?;
        Installer::new()
            .with_target_platform(self.platform)
            .with_download_client(self.client.clone())
            .with_package_cache(self.packages.clone())
            .with_execute_link_scripts(false)
            .with_reporter(progress.expecting(&records))
            .install(prefix, records)
            .await
            .context("cannot download and unpack its packages")?;
        Ok(())
    }

    async fn resolve(&self, package: Package) -> Result<Vec<RepoDataRecord>> {
        let spec: MatchSpec = format!("{} =={}", package.name, package.version).parse()?;
        let index = self
            .gateway
            .query([self.channel.clone()], [self.platform, Subdir::NoArch], [spec.clone()])
            .recursive(true)
            .execute()
            .await
            .with_context(|| format!("cannot reach {CHANNEL}; the first run needs the network"))?;
        let task = SolverTask {
            specs: vec![spec],
            virtual_packages: BASELINE.into_iter().map(virtual_package).collect::<Result<_>>()?,
            ..SolverTask::from_iter(&index.repodata)
        };
        let solution = resolvo::Solver
            .solve(task)
            .with_context(|| format!("{CHANNEL} has no usable build for {}", self.platform))?;
        Ok(solution.records)
    }
}

fn platform() -> Result<Subdir> {
    match Subdir::current() {
        Some(platform @ (Subdir::Linux64 | Subdir::LinuxAarch64)) => Ok(platform),
        _ => bail!(
            "the stores can be installed on x86-64 and AArch64 Linux only, not on {} {}",
            std::env::consts::ARCH,
            std::env::consts::OS
        ),
    }
}

fn virtual_package((name, version): (&str, &str)) -> Result<GenericVirtualPackage> {
    Ok(GenericVirtualPackage {
        name: name.parse()?,
        version: version.parse()?,
        build_string: "0".parse()?,
    })
}
