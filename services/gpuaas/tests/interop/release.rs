//! The scripts in `release/`, on the programs that the tests were built with.

mod contracts;

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use crate::{
    harness::BINARY,
    tools::{self, Outcome, in_repository},
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A folder whose `repo` has the working tree as its one commit.
struct Workshop {
    dir: TempDir,
    commit: String,
}

impl Workshop {
    async fn new() -> Self {
        let mut shop = Self { dir: tempfile::tempdir().unwrap(), commit: String::new() };
        let mut list = Command::new("git");
        list.current_dir(in_repository("")).args(["ls-files", "-co", "--exclude-standard", "-z"]);
        for file in tools::run(&mut list).await.succeeded().split('\0') {
            let (from, to) = (in_repository(file), shop.path("repo").join(file));
            if from.is_file() {
                fs::create_dir_all(to.parent().unwrap()).unwrap();
                fs::copy(from, to).unwrap();
            }
        }
        symlink(in_repository(".ci/tools"), shop.path("repo/.ci/tools")).unwrap();
        shop.run("git init -q repo").await.succeeded();
        shop.run("git -C repo add .").await.succeeded();
        let author = "-c user.name=Test -c user.email=test@example.com";
        shop.run(&format!("git -C repo {author} commit -qm Release")).await.succeeded();
        shop.commit = shop.run("git -C repo rev-parse HEAD").await.succeeded().trim().into();
        shop
    }

    fn path(&self, path: &str) -> PathBuf {
        self.dir.path().join(path)
    }

    fn read(&self, path: &str) -> Vec<u8> {
        fs::read(self.path(path)).unwrap()
    }

    async fn run(&self, line: &str) -> Outcome {
        let mut words = line.split(' ');
        let program = match words.next().unwrap() {
            "ssh-keygen" => tools::path("ssh-keygen"),
            own if own.contains('/') => self.path(own),
            system => system.into(),
        };
        let mut command = Command::new(program);
        command.args(words).current_dir(self.path(""));
        tools::run_at_length(command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("COMPRESSION", "1"))
            .await
    }
}

#[tokio::test]
async fn a_release_is_packed_and_signed_and_plays_the_demo_outside_the_checkout() {
    let shop = Workshop::new().await;
    let agent = Path::new(BINARY).with_file_name("gpuaas-agent");
    assert!(agent.exists(), "the agent is not built: run `just interop`");
    symlink(agent, shop.path("agent")).unwrap();
    symlink(BINARY, shop.path("gpuaas")).unwrap();

    only_the_commit_itself_is_packed(&shop).await;
    shop.run("repo/release/package gpuaas gpuaas agent dist").await.succeeded();
    only_what_was_signed_is_verified(&shop).await;
    the_deb_holds_the_agent_where_its_unit_looks(&shop).await;
    each_sbom_lists_what_its_program_links(&shop).await;
    the_archive_plays_the_demo(&shop).await;
}

async fn only_the_commit_itself_is_packed(shop: &Workshop) {
    fs::write(shop.path("repo/docs/draft.md"), "").unwrap();
    shop.run("repo/release/package gpuaas gpuaas agent dist").await.failed("docs/draft.md");
    fs::remove_file(shop.path("repo/docs/draft.md")).unwrap();

    fs::write(shop.path("stale"), format!("#!/bin/sh\necho gpuaas {VERSION}+0123abc\n")).unwrap();
    fs::set_permissions(shop.path("stale"), fs::Permissions::from_mode(0o755)).unwrap();
    shop.run("repo/release/package stale gpuaas agent dist").await.failed("+0123abc, and this");
    assert!(!shop.path("dist").exists());
}

async fn only_what_was_signed_is_verified(shop: &Workshop) {
    let verify = || shop.run("repo/release/verify dist saved.pub");
    // The last space gives an empty passphrase.
    shop.run("ssh-keygen -q -t ed25519 -f ours -N ").await.succeeded();
    shop.run("ssh-keygen -q -t ed25519 -f theirs -N ").await.succeeded();
    let key = String::from_utf8(shop.read("ours.pub")).unwrap();
    fs::write(shop.path("saved.pub"), format!("\u{feff}{}\r\n", key.trim())).unwrap();

    verify().await.failed("SHA256SUMS.sig is missing");
    shop.run("repo/release/sign dist theirs").await.succeeded();
    verify().await.failed("not as this key signed it");
    shop.run("repo/release/sign dist ours").await.succeeded();
    let verified = format!("Verified gpuaas {VERSION}, commit {}\n", shop.commit);
    assert_eq!(verify().await.succeeded(), verified);

    let sbom = format!("dist/gpuaas-{VERSION}.cdx.json");
    for (file, cause) in [("dist/SHA256SUMS", "not as this key signed it"), (&sbom, "json: FAILED")]
    {
        let signed = String::from_utf8(shop.read(file)).unwrap();
        fs::write(shop.path(file), signed.replace(&shop.commit, &"0".repeat(40))).unwrap();
        verify().await.failed(cause);
        fs::write(shop.path(file), signed).unwrap();
    }
    fs::write(shop.path("dist/gpuaas-agent_9_amd64.deb"), "").unwrap();
    verify().await.failed("not signed:\ngpuaas-agent_9_amd64.deb");
}

async fn the_deb_holds_the_agent_where_its_unit_looks(shop: &Workshop) {
    let architecture = shop.run("dpkg --print-architecture").await.succeeded();
    let deb =
        format!("dist/gpuaas-agent_{}_{}.deb", VERSION.replace('-', "~"), architecture.trim());
    let control = shop.run(&format!("dpkg-deb --field {deb}")).await.succeeded();
    assert!(control.contains(&shop.commit) && control.contains("libc6 (>= 2."), "{control}");

    shop.run(&format!("dpkg-deb --extract {deb} node")).await.succeeded();
    let unit =
        String::from_utf8(shop.read("node/etc/systemd/system/gpuaas-agent.service")).unwrap();
    let program = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    let said = shop.run(&format!("node{program} --version")).await.succeeded();
    assert_eq!(said, format!("gpuaas-agent {VERSION}\n"));
    let notices = shop.read("node/usr/share/doc/gpuaas-agent/THIRD-PARTY.txt");
    let notices = String::from_utf8(notices).unwrap();
    assert!(notices.contains("\ntokio 1.") && notices.contains("Tokio Contributors"));
    assert!(!notices.contains("\nsqlx "));
}

/// `release/sbom.py` has validated them against CycloneDX's schema.
async fn each_sbom_lists_what_its_program_links(shop: &Workshop) {
    let read = |name: &str| -> Value {
        serde_json::from_slice(&shop.read(&format!("dist/{name}-{VERSION}.cdx.json"))).unwrap()
    };
    for (name, linked, not_linked) in [
        ("gpuaas", ["sqlx", "edge"], ["simulator", "rattler", "protox", "serde_derive"]),
        ("gpuaas-demo", ["simulator", "rattler"], ["loadtest", "fuzz", "cc", "windows-sys"]),
        ("gpuaas-agent", ["aws-lc-sys", "agent"], ["sqlx", "mongodb", "edge", "syn"]),
    ] {
        let sbom = read(name);
        let parts = sbom["components"].as_array().unwrap();
        let has = |name: &&str| parts.iter().any(|part| part["name"] == *name);
        assert!(linked.iter().all(has), "{name}");
        assert_eq!(not_linked.into_iter().find(has), None, "{name}");
        for published in parts.iter().filter(|part| part["purl"].is_string()) {
            assert!(
                published["hashes"].is_array() && published["licenses"].is_array(),
                "{published}"
            );
        }
    }
    let digest = shop.run("sha256sum agent").await.succeeded();
    assert_eq!(read("gpuaas-agent")["metadata"]["component"]["hashes"][0]["content"], digest[..64]);
}

async fn the_archive_plays_the_demo(shop: &Workshop) {
    fs::remove_dir_all(shop.path("repo")).unwrap();
    let top = format!("gpuaas-{VERSION}-{}-linux", std::env::consts::ARCH);
    shop.run(&format!("tar --extract --file dist/{top}.tar.gz")).await.succeeded();
    for part in ["bin/gpuaas", "bin/gpuaas-agent", "deploy/image/build", "THIRD-PARTY.txt"] {
        assert!(shop.path(&top).join(part).is_file(), "{part}");
    }
    assert!(["docs", "helm"].iter().all(|part| shop.path(&top).join(part).is_dir()));

    let printed = shop.run(&format!("{top}/demo/gpuaas demo --self-healing")).await.succeeded();
    for step in [
        "ACTIVE",
        "QUOTA_EXCEEDED",
        "io.gpuaas.node.released",
        "GPU_HOURS",
        "amount",
        "raised XID 79",
        "OUTAGE_CREDIT",
    ] {
        assert!(printed.contains(step), "{step} is missing from:\n{printed}");
    }
}
