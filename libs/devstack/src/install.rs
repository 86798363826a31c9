//! Installs each store into a prefix of its own in the user's cache.

mod conda;
mod progress;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use std::{env, io, thread};

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use crate::stores::postgres;
use crate::{DirLock, Store, User};
use conda::Conda;
pub use conda::Package;

/// Root's cache. Root's home would be out of reach for the account that PostgreSQL runs under.
const SYSTEM_CACHE: &str = "/var/cache/gpuaas";

/// Written last. Programs have their prefix patched in, so it cannot be built aside and renamed.
const COMPLETE: &str = ".complete";

/// Installs those of `stores` that are missing and have no existing server named for them.
///
/// Any number of processes may call this at once. With nothing missing it uses no network.
pub async fn install(stores: &[Store]) -> Result<()> {
    let mut ours = Vec::new();
    for &store in stores {
        if store.existing_server()?.is_none() {
            ours.push(store);
        }
    }
    install_own(&ours).await
}

/// Installs those of `stores` that are missing, whether or not an existing server is named.
pub(crate) async fn install_own(stores: &[Store]) -> Result<()> {
    let wanted = stores.iter().map(|&store| Ok((Wanted::Store(store), prefix(store)?)));
    install_missing(wanted.collect::<Result<_>>()?).await
}

/// Installs a package other than a store, in the same way, and gives the directory of its programs.
pub async fn install_package(package: Package) -> Result<PathBuf> {
    let prefix = cache_dir()?.join(format!("{}-{}", package.name, package.version));
    install_missing(vec![(Wanted::Other(package), prefix.clone())]).await?;
    Ok(prefix.join("bin"))
}

#[derive(Clone, Copy)]
enum Wanted {
    Store(Store),
    Other(Package),
}

impl Wanted {
    fn package(self) -> Package {
        match self {
            Self::Store(store) => store.package(),
            Self::Other(package) => package,
        }
    }

    fn way_out(self) -> String {
        match self {
            Self::Store(store) => {
                format!(" (set {} to use an existing server)", store.url_variable())
            }
            Self::Other(_) => String::new(),
        }
    }
}

async fn install_missing(mut missing: Vec<(Wanted, PathBuf)>) -> Result<()> {
    missing.retain(|(_, prefix)| !prefix.join(COMPLETE).exists());
    if missing.is_empty() {
        return Ok(());
    }
    // Locking and solving block. A plain thread, unlike a blocking task, delays no one's exit.
    let (reply, outcome) = oneshot::channel();
    thread::spawn(move || reply.send(install_blocking(&missing)));
    outcome.await.context("the installer crashed")?
}

fn install_blocking(missing: &[(Wanted, PathBuf)]) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let conda = Conda::new(&cache_dir()?.join("downloads"))?;
    for (wanted, prefix) in missing {
        let package = wanted.package();
        let cache = prefix.parent().unwrap_or(prefix);
        let _lock = DirLock::wait(cache).context("set GPUAAS_CACHE_DIR to a writable directory")?;
        if prefix.join(COMPLETE).exists() {
            continue;
        }
        if cache == Path::new(SYSTEM_CACHE) {
            fs::set_permissions(cache, Permissions::from_mode(0o755))?;
        }
        runtime.block_on(install_one(&conda, *wanted, prefix)).with_context(|| {
            format!("cannot install {package} into {}{}", prefix.display(), wanted.way_out())
        })?;
    }
    Ok(())
}

async fn install_one(conda: &Conda, wanted: Wanted, prefix: &Path) -> Result<()> {
    if prefix.exists() {
        fs::remove_dir_all(prefix).context("cannot remove an interrupted installation")?;
    }
    conda.install(wanted.package(), prefix).await?;
    if let Wanted::Store(Store::Postgres) = wanted {
        share(prefix)?;
        postgres::create_template(prefix).await?;
    }
    Ok(fs::write(prefix.join(COMPLETE), "")?)
}

/// Lets other accounts read and run an installation, whatever the umask was.
fn share(path: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    if metadata.is_symlink() {
        return Ok(());
    }
    let mode = metadata.permissions().mode();
    let shared = if mode & 0o100 == 0 { 0o044 } else { 0o055 };
    fs::set_permissions(path, Permissions::from_mode(mode | shared))?;
    if metadata.is_dir() {
        for entry in fs::read_dir(path)? {
            share(&entry?.path())?;
        }
    }
    Ok(())
}

/// Where `store` is, or will be, installed.
pub(crate) fn prefix(store: Store) -> Result<PathBuf> {
    let mut cache = cache_dir()?;
    if store == Store::Postgres && User::instead_of_root().is_some() && !open_to_all(&cache)? {
        cache = SYSTEM_CACHE.into();
    }
    let Package { name, version } = store.package();
    Ok(cache.join(format!("{name}-{version}")))
}

pub(crate) fn cache_dir() -> Result<PathBuf> {
    let setting = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let dir = setting("GPUAAS_CACHE_DIR")
        .or_else(|| User::instead_of_root().map(|_| SYSTEM_CACHE.into()))
        .or_else(|| Some(setting("XDG_CACHE_HOME")?.join("gpuaas")))
        .or_else(|| Some(env::home_dir()?.join(".cache/gpuaas")))
        .context("there is no home directory; set GPUAAS_CACHE_DIR")?;
    Ok(path::absolute(dir)?)
}

/// Whether every account can walk down to `dir`, which is created if need be.
fn open_to_all(dir: &Path) -> Result<bool> {
    let dir = fs::create_dir_all(dir)
        .and_then(|()| dir.canonicalize())
        .with_context(|| format!("cannot create {}; set GPUAAS_CACHE_DIR", dir.display()))?;
    let searchable = |dir: &Path| dir.metadata().is_ok_and(|it| it.permissions().mode() & 1 != 0);
    Ok(dir.ancestors().all(searchable))
}
