//! Saved logins, in a file that only its owner can read.

use std::{
    collections::BTreeMap,
    fs::{DirBuilder, File},
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
};

use anyhow::{Context as _, Result};
use domain::{ProjectId, TenantId};
use pki::files;
use serde::{Deserialize, Serialize};

use super::{Endpoint, folder, tokens::Login};
use crate::failure::{Exit, Failure};

#[derive(Default, Deserialize, Serialize)]
pub struct Contexts {
    pub current: Option<String>,
    pub contexts: BTreeMap<String, Context>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Context {
    #[serde(flatten)]
    pub endpoint: Endpoint,
    pub tenant: Option<TenantId>,
    pub project: Option<ProjectId>,
    pub login: Option<Login>,
}

impl Contexts {
    pub fn read() -> Result<Self> {
        let path = path()?;
        let Some(text) = files::read_if_present(&path)? else { return Ok(Self::default()) };
        serde_json::from_str(domain::text::trim(&text)).map_err(|error| {
            // The parser's own message could quote a secret.
            let cause = format!("{} is damaged at line {}", path.display(), error.line());
            Exit::BadInput.because(cause).next("mend it, or delete it and log in again").into()
        })
    }

    /// Takes turns with other commands, so that none undoes another's change, and no two of them
    /// spend the same refresh token.
    pub async fn edit() -> Result<Edit> {
        let path = path()?;
        let lock = tokio::task::spawn_blocking({
            let lock = path.with_extension("lock");
            move || {
                if let Some(dir) = lock.parent() {
                    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
                }
                let file = File::create(lock)?;
                file.lock().map(|()| file)
            }
        });
        let lock = lock.await?.with_context(|| format!("cannot change {}", path.display()))?;
        Ok(Edit { saved: Self::read()?, path, _lock: lock })
    }

    pub fn get(&mut self, name: &str) -> Result<&mut Context> {
        Ok(self.contexts.get_mut(name).ok_or_else(|| unknown(name))?)
    }

    pub fn take(&mut self, name: &str) -> Result<Context> {
        self.current.take_if(|current| current == name);
        Ok(self.contexts.remove(name).ok_or_else(|| unknown(name))?)
    }
}

pub struct Edit {
    pub saved: Contexts,
    path: PathBuf,
    _lock: File,
}

impl Edit {
    pub fn commit(self) -> Result<()> {
        Ok(files::write_private(&self.path, &(serde_json::to_string_pretty(&self.saved)? + "\n"))?)
    }
}

fn path() -> Result<PathBuf> {
    Ok(folder("XDG_CONFIG_HOME", ".config")?.join("contexts.json"))
}

fn unknown(name: &str) -> Failure {
    Exit::NotFound.because(format!("there is no context {name}")).next("see `gpuaas context list`")
}
