//! Lustre and NFS mounts, through util-linux.

use std::io;
use std::time::Duration;

use agent::mounts::{Mount, Protocol};
use serde::Deserialize;

use crate::program::{self, QUICK, run};

const TIMEOUT: Duration = Duration::from_mins(2);

#[derive(Deserialize)]
struct Listing {
    filesystems: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Entry {
    target: String,
    source: String,
    fstype: String,
    vfs_options: String,
}

pub async fn list() -> io::Result<Vec<Mount>> {
    let query = [
        "--json",
        "--list",
        "--types=lustre,nfs,nfs4",
        "--output=TARGET,SOURCE,FSTYPE,VFS-OPTIONS",
    ];
    // With nothing to list, it fails and prints nothing.
    let printed = program::output("findmnt", &query, QUICK).await?.stdout;
    if printed.is_empty() {
        return Ok(Vec::new());
    }
    let mount = |Entry { target, source, fstype, vfs_options }| Mount {
        protocol: if fstype == "lustre" { Protocol::Lustre } else { Protocol::Nfs },
        read_only: vfs_options.split(',').any(|option| option == "ro"),
        target,
        source,
    };
    Ok(serde_json::from_slice::<Listing>(&printed)?.filesystems.into_iter().map(mount).collect())
}

pub async fn mount(Mount { target, protocol, source, read_only }: &Mount) -> io::Result<()> {
    let options = format!("{},nodev,nosuid,X-mount.mkdir", if *read_only { "ro" } else { "rw" });
    run("mount", &["-t", protocol.into(), "-o", &options, "--", source, target], TIMEOUT)
        .await
        .map(drop)
}

/// Looks at neither the path nor the server, since a withdrawn export would hang or fail that.
pub async fn unmount(target: &str) -> io::Result<()> {
    run("umount", &["--lazy", "--no-canonicalize", "--", target], TIMEOUT).await.map(drop)
}
