//! Accounts, and their SSH keys.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, lchown};
use std::path::PathBuf;

use crate::program::{self, QUICK, run};

/// How `getent` says that there is no such entry.
const NOT_FOUND: i32 = 2;

pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub home: PathBuf,
    pub shell: PathBuf,
}

impl User {
    pub async fn find(name: &str) -> io::Result<Self> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if !name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
            || !name.bytes().all(is_plain)
        {
            return Err(io::Error::new(ErrorKind::InvalidInput, "that is not a user's name"));
        }
        let output = program::output("getent", &["passwd", name], QUICK).await?;
        if output.status.code() == Some(NOT_FOUND) {
            return Err(io::Error::new(ErrorKind::NotFound, format!("there is no user {name}")));
        }
        Self::read(&String::from_utf8_lossy(&output.stdout))
            .ok_or_else(|| program::failure("getent", &output))
    }

    fn read(entry: &str) -> Option<Self> {
        let fields: Vec<_> = entry.trim_end().split(':').collect();
        let [_, _, uid, gid, _, home, shell] = fields[..] else { return None };
        let shell = if shell.is_empty() { "/bin/sh" } else { shell }.into();
        Some(Self { uid: uid.parse().ok()?, gid: gid.parse().ok()?, home: home.into(), shell })
    }

    /// Adds `keys`, and removes each line with a word among `ours`.
    fn authorize(&self, keys: &[String], ours: &[&str]) -> io::Result<()> {
        let (dir, file) = (self.home.join(".ssh"), self.home.join(".ssh/authorized_keys"));
        DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        // Root must not be led to read or give away another user's files.
        if dir.is_symlink() || file.is_symlink() {
            return Err(io::Error::other(format!("{} lies behind a link", file.display())));
        }
        let present = match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            present => present?,
        };
        let present = String::from_utf8_lossy(&present);
        let others = present
            .lines()
            .filter(|line| !line.split_whitespace().any(|word| ours.contains(&word)));
        let text: String =
            others.chain(keys.iter().map(String::as_str)).flat_map(|line| [line, "\n"]).collect();
        pki::files::write_private(&file, &text).map_err(io::Error::other)?;
        [dir, file].iter().try_for_each(|path| lchown(path, Some(self.uid), Some(self.gid)))
    }
}

pub async fn set(name: &str, keys: &[String], withdrawn: &[String]) -> io::Result<()> {
    let user = match User::find(name).await {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            run("useradd", &["--create-home", "--shell", "/bin/bash", name], QUICK).await?;
            User::find(name).await?
        }
        user => user?,
    };
    // A key is known by its base64 part, whatever options or comment it has been given.
    let ours: Vec<_> =
        keys.iter().chain(withdrawn).filter_map(|key| key.split(' ').nth(1)).collect();
    // Without a pause between reading and writing, so that two tasks cannot undo each other.
    user.authorize(keys, &ours)
}

pub async fn set_marked(name: &str, mark: &str, key: Option<&str>) -> io::Result<()> {
    let line = key.map(|key| format!("{key} {mark}"));
    User::find(name).await?.authorize(line.as_slice(), &[mark])
}
