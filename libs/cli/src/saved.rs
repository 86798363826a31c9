//! Files that a person saved and carried over, perhaps by way of Windows.

use std::{
    fs::File,
    io::{Read, stdin},
    path::Path,
};

use anyhow::{Result, ensure};

use crate::failure::Exit;
use domain::text::trim;

/// Far above a bundle of every public root, and any request's body.
const MAX_SIZE: usize = 4 << 20;

/// `-` is standard input.
pub fn bytes(path: &Path) -> Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_SIZE, "it is too large");
    Ok(bytes)
}

/// With Unix's line ends. A byte-order mark may say UTF-16, as `>` in PowerShell writes it.
pub fn lines(path: &Path) -> Result<String> {
    Ok(decode(&bytes(path)?))
}

pub(crate) fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n")
}

/// Without white space around it.
pub fn text(path: &Path) -> Result<String> {
    Ok(trim(&lines(path)?).to_owned())
}

/// Reads a file that an argument names, so that a failure is that argument's fault.
pub(crate) fn given<T>(path: &Path, read: fn(&Path) -> Result<T>) -> Result<T> {
    let unusable = |why| Exit::BadInput.because(format!("cannot use {}: {why}", path.display()));
    Ok(read(path).map_err(unusable)?)
}

/// A token, a key or a certificate.
pub(crate) fn credential(path: &Path) -> Result<String> {
    given(path, |path| {
        let text = text(path)?;
        ensure!(!text.is_empty(), "it is empty");
        Ok(text)
    })
}

/// The lines of an `authorized_keys` file.
pub(crate) fn ssh_keys(path: &Path) -> Result<Vec<String>> {
    given(path, |path| {
        let text = text(path)?;
        ensure!(!text.contains("PRIVATE KEY"), "it holds a private key; give the .pub file");
        let keys = text.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#'));
        let keys = Vec::from_iter(keys.map(str::to_owned));
        ensure!(!keys.is_empty(), "it holds no key");
        Ok(keys)
    })
}
