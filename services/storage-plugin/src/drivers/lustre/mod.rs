//! Lustre 2.14 to 2.17, through `lctl` and `lfs` over SSH.
//!
//! Every operation reads before and after it writes. That makes it safe to repeat, and spares us
//! the messages about duplicates, which differ by release and do not say whose the duplicate is.
//! Features are probed and versions are not asked for, since vendors backport.

mod directory;
mod nodemap;
pub mod output;
mod site;

use std::sync::Arc;

use domain::{Error, Result, TenantId};
use reconcile::Claim;
use tokio::{sync::Mutex, time::Instant};

use super::ssh::{Output, Ssh};
use crate::{
    config,
    model::{Layout, LustreProject, NodemapName},
};

/// What a command prints while a server is busy, failing over or out of reach.
const PASSING_TROUBLE: [&str; 10] = [
    "timed out",
    "temporarily unavailable",
    "resource busy",
    "input/output error",
    "transport endpoint",
    "no such device",
    "interrupted system call",
    "in progress",
    "stale file handle",
    "some errors happened",
];

pub struct Lustre {
    mgs: Arc<Ssh>,
    mds: Arc<Ssh>,
    client: Arc<Ssh>,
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
        let open = |name, section, host| Ssh::new(name, section, host, settings).map(Arc::new);
        let mgs = open("Lustre's management server", "mgs", &settings.mgs)?;
        let mds = settings.mds.as_ref().map(|host| open("Lustre's metadata server", "mds", host));
        let client = settings.client.as_ref().map(|host| open("the Lustre client", "client", host));
        Ok(Self {
            mds: mds.transpose()?.unwrap_or_else(|| Arc::clone(&mgs)),
            client: client.transpose()?.unwrap_or_else(|| Arc::clone(&mgs)),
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
        Layout { path: self.mounted(&fileset), fileset, nodemap, project }
    }

    fn mounted(&self, fileset: &str) -> String {
        format!("{}{fileset}", self.settings.mount_point)
    }
}

/// Runs a command that must succeed, and gives what it printed.
async fn read(host: &Ssh, words: &[&str]) -> Result<String> {
    succeeded(words, host.run(words).await?)
}

/// Like [`read`], but gives `None` if the command's file or parameter does not exist.
async fn find(host: &Ssh, words: &[&str]) -> Result<Option<String>> {
    let output = host.run(words).await?;
    if output.status != 0 && output.stderr.contains("No such file or directory") {
        return Ok(None);
    }
    succeeded(words, output).map(Some)
}

async fn write(claim: &Claim, host: &Ssh, words: &[&str]) -> Result<()> {
    claim.fence(read(host, words)).await.map(drop)
}

fn succeeded(words: &[&str], Output { status, stdout, stderr }: Output) -> Result<String> {
    if status == 0 {
        return Ok(stdout);
    }
    // The arguments may name another tenant's nodemap; the command and its verb do not.
    let name = match words {
        [program @ ("lctl" | "lfs"), verb, ..] => format!("{program} {verb}"),
        ["timeout", _, program, ..] | [program, ..] => (*program).to_owned(),
        [] => String::new(),
    };
    let printed = format!("{stderr}{stdout}");
    let lower = printed.to_lowercase();
    let error = if PASSING_TROUBLE.iter().any(|trouble| lower.contains(trouble)) {
        Error::unavailable(format!("Lustre cannot complete `{name}` at the moment"))
    } else {
        Error::conflict(format!("Lustre refused `{name}` with status {status}"))
    };
    Err(error.caused_by(format!("{}: {:.500}", words.join(" "), printed.trim())))
}
