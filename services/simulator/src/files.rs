//! Files that a killed process never leaves half written.

use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::Context;
use tempfile::NamedTempFile;

/// The file's text, or `None` if there is no such file.
pub fn read(path: &Path) -> anyhow::Result<Option<String>> {
    match std::fs::read_to_string(path) {
        Ok(text) => Ok(Some(text)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Replaces the file in one step. Only its owner can read it.
pub fn replace(path: &Path, content: &[u8]) -> anyhow::Result<()> {
    let written = draft(path, content).and_then(|file| Ok(file.persist(path)?));
    written.map(drop).with_context(|| format!("cannot write {}", path.display()))
}

/// The file's text, which `make` provides the first time.
pub fn read_or_create(
    path: &Path,
    make: impl FnOnce() -> anyhow::Result<String>,
) -> anyhow::Result<String> {
    if let Some(text) = read(path)? {
        return Ok(text);
    }
    let text = make()?;
    // A simulator that was stopped may still be making this file. The first one stands.
    match draft(path, text.as_bytes()).and_then(|file| Ok(file.persist_noclobber(path)?)) {
        Ok(_) => Ok(text),
        Err(error) => {
            read(path)?.ok_or(error).with_context(|| format!("cannot write {}", path.display()))
        }
    }
}

/// A file beside `path`, ready to take its name.
fn draft(path: &Path, content: &[u8]) -> anyhow::Result<NamedTempFile> {
    let dir = path.parent().context("it has no directory")?;
    std::fs::create_dir_all(dir)?;
    let mut file = NamedTempFile::new_in(dir)?;
    file.write_all(content)?;
    Ok(file)
}
