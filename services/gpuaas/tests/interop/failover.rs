//! Follows `docs/failover.md` on real servers, which speak TLS under a private CA.

mod mongodb;
mod postgres;
mod redis;

use std::{fs, path::PathBuf};

use tempfile::TempDir;

use crate::tools;

/// The block of commands under a heading of the runbook.
fn step(heading: &str) -> String {
    let page = fs::read_to_string(tools::in_repository("docs/failover.md")).unwrap();
    let section = page.split("\n### ").find(|it| it.lines().next() == Some(heading));
    let block = section.and_then(|it| it.split("```").nth(1)?.split_once('\n'));
    block.unwrap_or_else(|| panic!("the runbook has no commands under {heading:?}")).1.to_owned()
}

/// A directory with `ca.pem`, a server's `api.pem` and `api.key` under it, and `stranger.pem`.
struct Ground(TempDir);

impl Ground {
    fn new() -> Self {
        let ground = Self(TempDir::new().unwrap());
        pki::init(ground.0.path(), &["127.0.0.1".into()]).unwrap();
        let stranger = pki::Root::generate(std::time::Duration::from_hours(1)).unwrap();
        fs::write(ground.path("stranger.pem"), stranger.certificate().to_pem()).unwrap();
        ground
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }
}
