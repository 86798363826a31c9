//! A file of roots that follows what the listener says.

use std::path::PathBuf;

use pki::{Roots, files};

use crate::saved;

pub struct Bundle {
    pub roots: Roots,
    pub path: PathBuf,
}

impl Bundle {
    pub fn open(path: PathBuf) -> anyhow::Result<Self> {
        Ok(Self { roots: saved::roots(&path)?, path })
    }

    /// The file is written only if it differs, since its reader may reload at every write.
    pub fn learn(&self, pem: &str) -> anyhow::Result<()> {
        self.roots.replace(pem)?;
        let roots = self.roots.to_pem();
        if !files::read(&self.path).is_ok_and(|present| present == roots) {
            files::write_public(&self.path, &roots)?;
            tracing::info!("wrote the new roots");
        }
        Ok(())
    }
}
