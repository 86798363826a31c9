//! The CA's files. Its intermediate and its inventory are in site-manager's database.

use std::{
    fs,
    io::Write,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use futures::TryStreamExt;

use crate::{Archive, BackupId, manifest::Table};

/// Each is named `FOLDER/FILE`.
pub async fn dump(dirs: &[PathBuf], archive: &Archive, id: BackupId) -> anyhow::Result<Vec<Table>> {
    let mut tables = Vec::new();
    for dir in dirs {
        let bad = || format!("bad setting `pki_dirs`: cannot read {}", dir.display());
        for (name, bytes) in read(dir).with_context(bad)? {
            let mut writer = archive.write(id, format!("file.{}", tables.len()), &name);
            writer.push(&bytes, 1).await?;
            tables.push(writer.finish().await?);
        }
    }
    Ok(tables)
}

fn read(dir: &Path) -> anyhow::Result<Vec<(String, Vec<u8>)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        // Through links, which is how Kubernetes shows a Secret's keys.
        if path.is_file() {
            let name = path.strip_prefix(dir.parent().unwrap_or(dir))?.to_string_lossy();
            files.push((name.into_owned(), fs::read(&path)?));
        }
    }
    ensure!(!files.is_empty(), "it has no files");
    Ok(files)
}

/// Writes them into a folder that has nothing in it, so that no key is ever overwritten.
pub async fn extract_files(archive: &Archive, id: BackupId, dir: &Path) -> anyhow::Result<()> {
    let is_vacant = !dir.exists() || fs::read_dir(dir).is_ok_and(|mut it| it.next().is_none());
    ensure!(is_vacant, "{} is not an empty folder", dir.display());
    for table in &archive.manifest(id).await?.files {
        let (path, bytes) =
            (dir.join(&table.name), archive.parts_of(id, table).try_concat().await?);
        let write = || {
            fs::DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(path.parent().unwrap_or(dir))?;
            fs::File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&path)?
                .write_all(&bytes)
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
