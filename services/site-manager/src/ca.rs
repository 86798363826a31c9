//! The internal CA: it signs, records what it signed, and says whom to trust.

mod feed;
mod issuing;
mod upkeep;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, ensure};
use domain::{Error, Result};
use pki::{
    Authority, Certificate, Lifetimes, Root,
    files::{self, Pair},
};
use proto::site::v1::Trust;
use store::{Database, Postgres};
use tokio::{
    sync::{Mutex, watch},
    time::Instant,
};

use crate::{
    Config, config,
    model::Hierarchy,
    store::{hierarchy, lineages},
};

/// The `requested_by` of a certificate that we first saw in its holder's hands.
pub(crate) const STRANGER: &str = "";

pub struct Ca {
    pub(crate) db: Postgres,
    pub(crate) lifetimes: Lifetimes,
    pub(crate) settings: config::Authority,
    pki_dir: PathBuf,
    /// Marked at every reading, changed or not. So a replica that cannot read falls silent, and
    /// its followers turn to another.
    present: watch::Sender<Arc<Present>>,
    /// Keeps an older reading from replacing a newer one.
    reading: Mutex<()>,
}

/// The CA as this replica last read it.
pub(crate) struct Present {
    pub(crate) hierarchy: Hierarchy,
    pub(crate) authority: Authority,
    pub(crate) trust: Trust,
    read_at: Instant,
}

impl Ca {
    /// At the very first start, the CA comes from the files in `mesh.pki_dir`.
    pub async fn open(config: &Config, db: Postgres) -> anyhow::Result<Self> {
        let pki_dir = config.mesh.pki_dir.clone();
        if hierarchy::version(db.pool()).await?.is_none() {
            let first = first_hierarchy(&db, &pki_dir);
            let first = first.context("bad setting `mesh.pki_dir`: issuer.pem and issuer.key")?;
            hierarchy::begin(db.pool(), &first).await?;
        }
        let present = watch::Sender::new(Present::read(&db).await.context("cannot read the CA")?);
        let (lifetimes, settings) = (config.lifetimes, config.authority);
        Ok(Self { db, lifetimes, settings, pki_dir, present, reading: Mutex::default() })
    }

    /// The files of another `pki init` would take over as a rotation does, but with no bridge to
    /// those who hold today's roots.
    pub fn check_files(&self) -> anyhow::Result<()> {
        let roots = Certificate::all_in(&files::read(&self.pki_dir.join("ca.pem"))?)?;
        let Present { hierarchy, .. } = &*self.present();
        ensure!(
            roots.iter().any(|root| hierarchy.has_known(&root.facts.fingerprint)),
            "its ca.pem is of another CA than the database's; bring back that one's files with \
             `gpuaas restore pki`, or have `gpuaas pki issue` write new ones"
        );
        Ok(())
    }

    pub(crate) fn present(&self) -> Arc<Present> {
        Arc::clone(&self.present.borrow())
    }

    /// The root's key is read at each use and never stored, so that removing `ca.key` takes the
    /// root offline.
    pub(crate) fn online_root(&self, hierarchy: &Hierarchy) -> Result<Option<Root>> {
        let key_file = files::read_if_present(&self.pki_dir.join("ca.key"));
        hierarchy.online_root(self.db.sealer(), key_file.map_err(Error::internal)?)
    }
}

impl Present {
    async fn read(db: &Postgres) -> Result<Arc<Self>> {
        // In this order, the revocations are at least as new as the version says.
        let (version, hierarchy) = hierarchy::read(db.pool()).await?;
        let revoked = lineages::revoked(db.pool()).await?;
        let trust = Trust {
            version,
            roots: hierarchy.bundle(),
            retired_roots: hierarchy.retired.iter().map(|root| root.0.to_vec()).collect(),
            revoked_certificates: revoked
                .iter()
                .map(|certificate| certificate.0.to_vec())
                .collect(),
        };
        let authority = hierarchy.authority(db.sealer())?;
        Ok(Arc::new(Self { hierarchy, authority, trust, read_at: Instant::now() }))
    }
}

fn first_hierarchy(db: &Postgres, dir: &Path) -> anyhow::Result<Hierarchy> {
    let (chain, key) = Pair::named(dir, "issuer").read()?;
    Ok(Hierarchy::begin(db.sealer(), &files::read(&dir.join("ca.pem"))?, &chain, &key)?)
}
