//! The kernel's NFS server on one host: the files in `/etc/exports.d`, and `exportfs`.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use super::coreutils::{MISSING, resolve};
use super::nid::cidr;
use super::shell::{Arguments, Failure, Outcome, Shell};

pub const EXPORTS_DIR: &str = "/etc/exports.d";
const WORLD: &str = "*";
/// A longer path gets a line to itself.
const PATH_WIDTH: usize = 14;

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Gateway {
    pub files: BTreeMap<String, String>,
    /// What is in force, by path and client. Editing a file changes nothing here.
    pub table: BTreeMap<String, BTreeMap<String, Options>>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Options {
    pub writable: bool,
    pub trusts_root: bool,
    pub subtree_check: bool,
    pub fsid: Option<u32>,
}

impl Options {
    fn parse(text: &str) -> Result<Self, String> {
        let mut options = Self::default();
        for word in text.split(',').filter(|word| !word.is_empty()) {
            match word {
                "rw" | "ro" => options.writable = word == "rw",
                "no_root_squash" | "root_squash" => options.trusts_root = word != "root_squash",
                "subtree_check" | "no_subtree_check" => {
                    options.subtree_check = word == "subtree_check";
                }
                "sync" | "secure" | "sec=sys" => {}
                _ => {
                    let fsid = word.strip_prefix("fsid=").and_then(|fsid| fsid.parse().ok());
                    options.fsid = Some(fsid.ok_or_else(|| format!("unknown keyword \"{word}\""))?);
                }
            }
        }
        Ok(options)
    }

    /// With the defaults filled in. Only the absence of subtree checking is spelled out.
    fn printed(self) -> String {
        let subtree = if self.subtree_check { "" } else { "no_subtree_check," };
        let fsid = self.fsid.map(|fsid| format!("fsid={fsid},")).unwrap_or_default();
        let access = if self.writable { "rw" } else { "ro" };
        let root = if self.trusts_root { "no_root_squash" } else { "root_squash" };
        format!("sync,wdelay,hide,{subtree}{fsid}sec=sys,{access},secure,{root},no_all_squash")
    }
}

impl Gateway {
    /// A single host's rule wins over a network's, and that over the world's.
    pub fn admitting(&self, address: Ipv4Addr) -> impl Iterator<Item = (&str, Options)> {
        let in_network = move |client: &str| {
            let span = client.split_once('/').and_then(|(first, prefix)| cidr(first, prefix));
            span.is_some_and(|(first, last)| (first..=last).contains(&address))
        };
        self.table.iter().filter_map(move |(path, clients)| {
            let by_network = || clients.iter().find(|(client, _)| in_network(client));
            let options = (clients.get(&address.to_string()))
                .or_else(|| by_network().map(|(_, options)| options))
                .or_else(|| clients.get(WORLD))?;
            Some((path.as_str(), *options))
        })
    }
}

impl Shell<'_> {
    fn gateway(&mut self) -> &mut Gateway {
        self.fs.gateways.get_or_insert_with(self.server, Gateway::default)
    }

    pub fn exportfs(&mut self, words: &[&str]) -> Outcome {
        let arguments = Arguments::parse("exportfs", words, &["-r", "-a", "-u", "-v"], &["-o"])?;
        self.as_root("exportfs")?;
        match arguments.operands[..] {
            [] if arguments.has("-r") => {
                self.gateway().table.clear();
                self.export_all()
            }
            [] if arguments.has("-a") && !arguments.has("-u") => self.export_all(),
            [_, ..] if arguments.has("-u") => self.unexport(&arguments.operands),
            [] if arguments.has("-v") => Ok(self.list_exports()),
            [export] => {
                let (client, path) = export.split_once(':').unwrap_or((WORLD, export));
                let rule = format!("{client}({})", arguments.value("-o").unwrap_or_default());
                let exported = self.export(path, &rule);
                exported.map(|()| String::new()).map_err(|error| Failure::new(1, error))
            }
            _ => Err(Failure::usage("exportfs")),
        }
    }

    /// A bad entry fails the command, and the others take effect all the same. A rule that is in
    /// force keeps its options.
    fn export_all(&mut self) -> Outcome {
        let files = self.gateway().files.clone();
        let files = files.iter().filter(|(name, _)| name.ends_with(".exports"));
        let text: String = files.map(|(_, text)| text.replace("\\\n", " ") + "\n").collect();
        let mut errors = Vec::new();
        for line in text.lines() {
            let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
            let Some(path) = words.next() else { continue };
            let mut rules: Vec<_> = words.collect();
            // A path without a client is exported to everyone.
            if rules.is_empty() {
                rules.push(WORLD);
            }
            errors.extend(rules.into_iter().filter_map(|rule| self.export(path, rule).err()));
        }
        errors.is_empty().then(String::new).ok_or_else(|| Failure::new(1, errors.join("\n")))
    }

    fn unexport(&mut self, exports: &[&str]) -> Outcome {
        let (table, mut errors) = (&mut self.gateway().table, String::new());
        for export in exports {
            let rule = export
                .split_once(':')
                .and_then(|(client, path)| table.get_mut(path)?.remove(client));
            if rule.is_none() {
                errors += &format!("exportfs: Could not find '{export}' to unexport.\n");
            }
        }
        table.retain(|_, clients| !clients.is_empty());
        errors.is_empty().then(String::new).ok_or_else(|| Failure::new(1, errors))
    }

    /// Options that a space parts from their host are the world's.
    fn export(&mut self, path: &str, rule: &str) -> Result<(), String> {
        let (client, options) = rule.trim_end_matches(')').split_once('(').unwrap_or((rule, ""));
        let client = if client.is_empty() { WORLD } else { client };
        let options = Options::parse(options).map_err(|error| format!("exportfs: {error}"))?;
        let path = resolve(path);
        if !self.fs.directories.contains_key(&path) {
            return Err(format!("exportfs: Failed to stat {path}: {MISSING}"));
        }
        if options.fsid.is_none() {
            return Err(format!("exportfs: {path} requires fsid= for NFS export"));
        }
        self.gateway().table.entry(path).or_default().entry(client.into()).or_insert(options);
        Ok(())
    }

    fn list_exports(&self) -> String {
        let mut printed = String::new();
        for (path, clients) in self.fs.gateways.get(&self.server).iter().flat_map(|it| &it.table) {
            for (client, options) in clients {
                let client = if client == WORLD { "<world>" } else { client };
                let gap = if path.len() > PATH_WIDTH { "\n\t\t" } else { "\t" };
                printed += &format!("{path:PATH_WIDTH$}{gap}{client}({})\n", options.printed());
            }
        }
        printed
    }

    fn exports_file(&self, command: &str, path: &str) -> Result<String, Failure> {
        self.as_root(command)?;
        let path = resolve(path);
        match path.rsplit_once('/') {
            Some((EXPORTS_DIR, _)) => Ok(path),
            _ => Err(Failure::new(1, format!("{command}: {path}: Permission denied"))),
        }
    }

    pub fn cat(&self, words: &[&str]) -> Outcome {
        let path = Arguments::parse("cat", words, &[], &[])?.only_operand()?;
        let files = self.fs.gateways.get(&self.server).map(|gateway| &gateway.files);
        let text = files.and_then(|files| files.get(&resolve(path))).cloned();
        text.ok_or_else(|| Failure::new(1, format!("cat: {path}: {MISSING}")))
    }

    pub fn dd(&mut self, words: &[&str]) -> Outcome {
        let arguments = Arguments::parse("dd", words, &[], &["of", "conv", "status"])?;
        let (path, text) = (self.exports_file("dd", arguments.required("of")?)?, self.input);
        self.gateway().files.insert(path, text.to_owned());
        Ok(String::new())
    }

    pub fn mv(&mut self, words: &[&str]) -> Outcome {
        let [from, to] = Arguments::parse("mv", words, &["-f"], &[])?.operands[..] else {
            return Err(Failure::usage("mv"));
        };
        let (from, to) = (self.exports_file("mv", from)?, self.exports_file("mv", to)?);
        let missing = || Failure::new(1, format!("mv: cannot stat '{from}': {MISSING}"));
        let text = self.gateway().files.remove(&from).ok_or_else(missing)?;
        self.gateway().files.insert(to, text);
        Ok(String::new())
    }

    pub fn remove_exports_files(&mut self, paths: &[&str]) -> Outcome {
        for path in paths {
            let path = self.exports_file("rm", path)?;
            self.gateway().files.remove(&path);
        }
        Ok(String::new())
    }

    pub fn systemctl(&self, words: &[&str]) -> Outcome {
        match words {
            ["is-active", "nfs-server"] if !self.fs.conditions.nfs_stopped => Ok("active\n".into()),
            ["is-active", _] => Err(Failure::new(3, "").after_printing("inactive\n")),
            _ => Err(Failure::usage("systemctl")),
        }
    }
}
