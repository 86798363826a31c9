//! Files that a person saved and carried over, perhaps by way of Windows.

use std::{
    fs::File,
    io::{Read, stdin},
    path::Path,
};

use anyhow::{Context, ensure};
use pki::{Roots, SigningRequest};

/// Far above a bundle of every public root.
const MAX_SIZE: usize = 4 << 20;

/// Without a byte-order mark or white space around it. `-` is standard input.
pub fn text(path: &Path) -> anyhow::Result<String> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_SIZE, "it is too large");
    Ok(trim(&decode(&bytes)).to_owned())
}

pub fn trim(text: &str) -> &str {
    text.trim_matches(|it: char| it.is_whitespace() || it == '\u{feff}')
}

pub fn roots(path: &Path) -> anyhow::Result<Roots> {
    let roots = text(path).and_then(|pem| Ok(Roots::from_pem(&pem)?));
    roots.with_context(|| format!("cannot use {}", path.display()))
}

pub fn signing_request(path: &Path) -> anyhow::Result<SigningRequest> {
    let request = text(path).and_then(|pem| Ok(SigningRequest::from_pem(&pem)?));
    request.with_context(|| format!("cannot use {}", path.display()))
}

/// `>` in Windows PowerShell writes UTF-16.
fn decode(bytes: &[u8]) -> String {
    let wide = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] => wide(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    }
}
