//! The manual against itself and the repository. No stack runs here.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use tokio::process::Command;

use crate::harness::BINARY;

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path).canonicalize().unwrap()
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// At any depth.
fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let found =
        entries.flat_map(|path| if path.is_dir() { files(&path, extension) } else { vec![path] });
    found.filter(|path| path.extension().is_some_and(|it| it == extension)).collect()
}

struct Page {
    path: PathBuf,
    prose: String,
    code: String,
}

struct Link<'a> {
    label: &'a str,
    target: &'a str,
}

impl Page {
    fn open(path: PathBuf) -> Self {
        let (mut prose, mut code) = (String::new(), String::new());
        for (index, part) in read(&path).split("```").enumerate() {
            *(if index % 2 == 0 { &mut prose } else { &mut code }) += part;
        }
        Self { path, prose, code }
    }

    fn named(name: &str) -> Self {
        Self::open(in_repository(name))
    }

    fn headings(&self) -> impl Iterator<Item = &str> {
        let marked = self.prose.lines().filter(|line| line.starts_with('#'));
        marked.map(|line| line.trim_start_matches('#').trim())
    }

    /// As GitHub derives them.
    fn has_anchor(&self, anchor: &str) -> bool {
        let is_kept = |letter: char| letter.is_alphanumeric() || "-_".contains(letter);
        self.headings().any(|heading| {
            heading.to_lowercase().replace(' ', "-").replace(|it| !is_kept(it), "") == anchor
        })
    }

    /// Those within the repository.
    fn links(&self) -> impl Iterator<Item = Link<'_>> {
        let links = self.prose.match_indices("](").map(|(at, _)| Link {
            label: self.prose[..at].rsplit('[').next().unwrap(),
            target: self.prose[at + 2..].split(')').next().unwrap(),
        });
        links.filter(|link| !link.target.contains("://"))
    }

    /// The file that a link leads to, if that exists and has the link's anchor.
    fn follow(&self, target: &str) -> Option<PathBuf> {
        let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
        let path = if file.is_empty() { self.path.clone() } else { self.path.parent()?.join(file) };
        let path = path.canonicalize().ok()?;
        (anchor.is_empty() || Self::open(path.clone()).has_anchor(anchor)).then_some(path)
    }
}

#[test]
fn every_link_leads_somewhere_and_every_page_is_listed() {
    let paths = files(&in_repository("docs"), "md");
    let mut faults = Vec::new();
    for page in paths.iter().cloned().map(Page::open).chain([Page::named("README.md")]) {
        let broken = page.links().filter(|link| page.follow(link.target).is_none());
        faults.extend(broken.map(|link| format!("{}: {}", page.path.display(), link.target)));
    }

    let indexes = ["README.md", "docs/configuration.md"].map(Page::named);
    let listed: BTreeSet<_> = indexes
        .iter()
        .flat_map(|index| index.links().filter_map(|link| index.follow(link.target)))
        .collect();
    let unlisted = paths.iter().filter(|&path| !listed.contains(path));
    faults.extend(unlisted.map(|path| format!("{} is not listed", path.display())));
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn the_acceptance_map_names_only_real_tests_and_every_acceptance_test() {
    let map = Page::named("docs/acceptance.md");
    let mut named = BTreeSet::new();
    for Link { label, target } in map.links().filter(|link| link.label.contains("::")) {
        let file = map.follow(target).unwrap_or_else(|| panic!("{target} does not exist"));
        let name = label.trim_matches('`').rsplit("::").next().unwrap();
        assert!(tests_in(&file).iter().any(|it| it == name), "{target} has no test {name}");
        named.insert((file, name.to_owned()));
    }
    for file in files(&in_repository("services/gpuaas/tests/e2e/acceptance"), "rs") {
        for name in tests_in(&file) {
            assert!(named.contains(&(file.clone(), name.clone())), "the map lacks {name}");
        }
    }
}

fn tests_in(file: &Path) -> Vec<String> {
    let name = |rest: &str| Some(rest.split_once("fn ")?.1.split_once('(')?.0.to_owned());
    read(file).split("#[tokio::test").skip(1).filter_map(name).collect()
}

/// Such as `GpuMissing`.
fn is_alert_name(word: &str) -> bool {
    let tails = Vec::from_iter(word.split(char::is_uppercase));
    let is_tail = |tail: &&str| !tail.is_empty() && tail.chars().all(char::is_lowercase);
    matches!(&tails[..], ["", tails @ ..] if tails.len() > 1 && tails.iter().all(is_tail))
}

/// A file that gives an alert its severity names it too.
fn raised_by_services() -> BTreeSet<String> {
    let crates = ["libs", "services"].map(|it| fs::read_dir(in_repository(it)).unwrap());
    let sources = crates.into_iter().flatten().map(|it| it.unwrap().path().join("src"));
    let texts = sources.flat_map(|folder| files(&folder, "rs")).map(|file| read(&file));
    let names = |text: String| {
        Vec::from_iter(text.split('"').filter(|it| is_alert_name(it)).map(str::to_owned))
    };
    texts.filter(|text| text.contains("Severity::")).flat_map(names).collect()
}

#[test]
fn every_alert_has_a_runbook_and_every_runbook_an_alert() {
    let (root, runbooks) = (Page::named("README.md"), Page::named("docs/runbooks.md"));
    let mut alerts = raised_by_services();
    for file in ["deploy/prometheus/rules.yml", "helm/templates/monitoring.yaml"] {
        for rule in read(&in_repository(file)).split("- alert: ").skip(1) {
            let name = rule.lines().next().unwrap();
            let link = rule.lines().find_map(|line| line.trim().strip_prefix("runbook: "));
            let link = link.filter(|it| it.ends_with(&format!("#{}", name.to_lowercase())));
            assert!(link.and_then(|it| root.follow(it)).is_some(), "{name} links to no runbook");
            alerts.insert(name.to_owned());
        }
    }

    let sections = BTreeSet::from_iter(runbooks.headings().map(str::to_owned));
    let missing = Vec::from_iter(alerts.difference(&sections));
    assert!(missing.is_empty(), "docs/runbooks.md lacks {missing:?}");
    let stale = Vec::from_iter(sections.difference(&alerts).filter(|it| is_alert_name(it)));
    assert!(stale.is_empty(), "nothing raises {stale:?}");
}

#[tokio::test]
async fn every_command_in_the_runbooks_parses() {
    let (page, home) = (Page::named("docs/runbooks.md"), tempfile::tempdir().unwrap());
    // In prose, a command without arguments is only mentioned.
    let inline = page.prose.split('`').filter(|span| span.contains('$'));
    let lines = page.code.lines().chain(inline).filter_map(|line| line.strip_prefix("gpuaas "));
    let lines = BTreeSet::from_iter(lines.map(|line| line.split(" | ").next().unwrap()));
    assert!(lines.len() > 40, "{lines:?}");

    for line in lines {
        let filled = line.replace("$SERVICE", "edge").replace("$MONTH", "2026-03").replace('$', "");
        // With no login and no settings, a command that is parsed gets no further.
        let mut command = Command::new(BINARY);
        command.env_clear().env("XDG_CONFIG_HOME", home.path()).env("XDG_STATE_HOME", home.path());
        let ran = command.current_dir(&home).args(shlex::split(&filled).unwrap()).output();
        let complaint = String::from_utf8(ran.await.unwrap().stderr).unwrap();
        assert!(!complaint.contains("try '--help'"), "gpuaas {line}: {complaint}");
    }
}
