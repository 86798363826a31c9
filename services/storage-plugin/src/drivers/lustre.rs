//! Lustre 2.14 to 2.17, through `lctl` and `lfs` over SSH.
//!
//! Every operation reads before and after it writes. That makes it safe to repeat, and spares us
//! the messages about duplicates, which differ by release and do not say whose the duplicate is.
//! Features are probed and versions are not asked for, since vendors backport.

mod directory;
mod nodemap;
pub mod output;
mod overview;
mod site;
pub mod stats;

use std::sync::Arc;

use domain::{TenantId, VolumeId};
use tokio::{sync::Mutex, time::Instant};

pub use self::overview::{Nodemap, Overview};
use super::ssh::{Role, Ssh};
use crate::{
    config,
    model::{Layout, LustreProject, NodemapName, Plot},
};

/// No tenant's id starts with a dot, so this lies outside every fileset.
const VOLUMES: &str = "/.volumes";

pub struct Lustre {
    mgs: Arc<Ssh>,
    mds: Arc<Ssh>,
    client: Ssh,
    settings: config::Lustre,
    /// When the latest check of the site that passed began.
    site_passed: Mutex<Option<Instant>>,
}

/// What reading Lustre back showed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    Holds,
    NotYet(&'static str),
}

impl Verdict {
    fn holds_if(condition: bool, otherwise: &'static str) -> Self {
        if condition { Self::Holds } else { Self::NotYet(otherwise) }
    }
}

impl Lustre {
    /// Checks the settings, and connects to nothing yet.
    pub fn new(settings: &config::Lustre) -> anyhow::Result<Self> {
        settings.validate()?;
        let open = |role, section, host| Ssh::new(role, section, host, settings);
        let mgs = Arc::new(open(Role::MGS, "lustre.mgs", &settings.mgs)?);
        Ok(Self {
            mds: match &settings.mds {
                Some(host) => Arc::new(open(Role::MDS, "lustre.mds", host)?),
                None => Arc::clone(&mgs),
            },
            client: match &settings.client {
                Some(host) => open(Role::CLIENT, "lustre.client", host)?,
                None => open(Role::MGS_AS_CLIENT, "lustre.mgs", &settings.mgs)?,
            },
            mgs,
            settings: settings.clone(),
            site_passed: Mutex::default(),
        })
    }

    pub fn settings(&self) -> &config::Lustre {
        &self.settings
    }

    pub fn first_project(&self) -> LustreProject {
        LustreProject(self.settings.first_project_id)
    }

    pub fn layout(
        &self,
        tenant: &TenantId,
        nodemap: NodemapName,
        project: LustreProject,
    ) -> Layout {
        let fileset = format!("/{tenant}");
        Layout { plot: Plot { path: self.mounted(&fileset), project }, fileset, nodemap }
    }

    pub fn plot(&self, volume: &VolumeId, project: LustreProject) -> Plot {
        Plot { path: self.mounted(&format!("{VOLUMES}/{volume}")), project }
    }

    pub fn is_volume(&self, path: &str) -> bool {
        std::path::Path::new(path).parent() == Some(self.mounted(VOLUMES).as_ref())
    }

    fn mounted(&self, fileset: &str) -> String {
        format!("{}{fileset}", self.settings.mount_point)
    }
}
