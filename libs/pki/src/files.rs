//! PEM files, written so that a crash never leaves half of one.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use crate::{Error, Result};

const GAP: &str = "# key\n";

pub fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).map_err(|source| Error::File { path: path.to_owned(), source })
}

pub fn read_if_present(path: &Path) -> Result<Option<String>> {
    match read(path) {
        Err(Error::File { source, .. }) if source.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn write_public(path: &Path, contents: &str) -> Result<()> {
    write(path, contents, 0o644)
}

/// Readable by the owner alone.
pub fn write_private(path: &Path, contents: &str) -> Result<()> {
    write(path, contents, 0o600)
}

fn write(path: &Path, contents: &str, mode: u32) -> Result<()> {
    let replace = || -> io::Result<()> {
        let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty());
        let mut file = tempfile::NamedTempFile::new_in(dir.unwrap_or(Path::new(".")))?;
        file.write_all(contents.as_bytes())?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    replace().map_err(|source| Error::File { path: path.to_owned(), source })
}

/// The files of a certificate chain and its key.
#[derive(Clone, Debug)]
pub struct Pair {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Pair {
    /// `NAME.pem` and `NAME.key`.
    pub fn named(dir: &Path, name: &str) -> Self {
        let file = |extension| dir.join(format!("{name}.{extension}"));
        Self { certificate: file("pem"), key: file("key") }
    }

    /// The chain and the key.
    pub fn read(&self) -> Result<(String, String)> {
        match read_if_present(&self.journal())?.as_ref().and_then(|both| both.split_once(GAP)) {
            Some((chain, key)) => Ok((chain.to_owned(), key.to_owned())),
            None => Ok((read(&self.certificate)?, read(&self.key)?)),
        }
    }

    /// Two files cannot change at once, so both go to a third first, which [`Self::read`] prefers.
    pub fn write(&self, chain: &str, key: &str) -> Result<()> {
        let journal = self.journal();
        if !journal.exists() && read(&self.key).is_ok_and(|present| present == key) {
            return write_public(&self.certificate, chain);
        }
        write_private(&journal, &[chain, key].join(GAP))?;
        write_private(&self.key, key)?;
        write_public(&self.certificate, chain)?;
        fs::remove_file(&journal).map_err(|source| Error::File { path: journal, source })
    }

    fn journal(&self) -> PathBuf {
        self.key.with_added_extension("next")
    }
}
