//! Exclusive use of a directory. The kernel drops the lock with its holder, so none goes stale.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail};

const LOCK_FILE: &str = ".lock";

/// Keeps every other holder out of a directory until dropped.
#[derive(Debug)]
#[must_use = "the directory is unlocked when this is dropped"]
pub struct DirLock(File);

impl DirLock {
    /// Locks `dir`, creating it if need be, or fails at once and names the holder.
    pub fn acquire(dir: &Path) -> Result<Self> {
        if let Some(lock) = Self::try_acquire(dir)? {
            return Ok(lock);
        }
        let holder = fs::read_to_string(dir.join(LOCK_FILE)).unwrap_or_default();
        bail!(
            "{} is in use by another gpuaas (pid {holder}); stop it, or choose another directory",
            dir.display()
        )
    }

    pub(crate) fn try_acquire(dir: &Path) -> Result<Option<Self>> {
        let file = open(dir)?;
        match file.try_lock() {
            Ok(()) => Self::sign(file).map(Some),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => {
                Err(error).with_context(|| format!("cannot lock {}", dir.display()))
            }
        }
    }

    /// Blocks the thread until `dir` is free.
    pub(crate) fn wait(dir: &Path) -> Result<Self> {
        let file = open(dir)?;
        file.lock().with_context(|| format!("cannot lock {}", dir.display()))?;
        Self::sign(file)
    }

    fn sign(mut file: File) -> Result<Self> {
        file.set_len(0)?;
        write!(file, "{}", std::process::id())?;
        Ok(Self(file))
    }
}

impl Drop for DirLock {
    fn drop(&mut self) {
        // Closing is not enough: a child between fork and exec shares the descriptor.
        let _ = self.0.unlock();
    }
}

fn open(dir: &Path) -> Result<File> {
    fs::create_dir_all(dir)
        .and_then(|()| File::options().create(true).append(true).open(dir.join(LOCK_FILE)))
        .with_context(|| format!("cannot write to {}", dir.display()))
}
