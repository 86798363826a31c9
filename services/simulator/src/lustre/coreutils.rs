//! The ordinary commands. A file has a size, and no content.

use std::time::Duration;

use super::filesystem::{Directory, MOUNT};
use super::gateway::EXPORTS_DIR;
use super::lfs::parse_limit;
use super::shell::{Arguments, Failure, Outcome, Shell};

pub const MISSING: &str = "No such file or directory";
const TIMED_OUT: u32 = 124;
const TIMEOUT_MISUSED: u32 = 125;
/// Far slower than any real site, so that a small tree shows what a large one would.
const REMOVAL_TIME: Duration = Duration::from_millis(100);
/// Enforcement is approximate: a write gets this far past a hard limit.
const OVERSHOOT_KIB: u64 = 1024;

/// An absolute path without `.`, `..` or spare slashes.
pub fn resolve(path: &str) -> String {
    let mut parts = if path.starts_with('/') { vec![] } else { vec!["root"] };
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    format!("/{}", parts.join("/"))
}

fn cannot(command: &str, verb: &str, path: &str, reason: &str) -> Failure {
    Failure::new(1, format!("{command}: cannot {verb} '{path}': {reason}"))
}

fn parse_mode(command: &str, text: &str) -> Result<u32, Failure> {
    let mode = u32::from_str_radix(text, 8).ok().filter(|mode| *mode <= 0o7777);
    mode.ok_or_else(|| Failure::new(1, format!("{command}: invalid mode: '{text}'")))
}

impl Shell<'_> {
    pub fn mkdir(&mut self, words: &[&str]) -> Outcome {
        let arguments = Arguments::parse("mkdir", words, &["-p"], &["-m"])?;
        let mode = parse_mode("mkdir", arguments.value("-m").unwrap_or("755"))?;
        self.admit_addition("mkdir")?;
        self.make_directory(&resolve(arguments.only_operand()?), mode, arguments.has("-p"))?;
        Ok(String::new())
    }

    fn make_directory(&mut self, path: &str, mode: u32, parents: bool) -> Result<(), Failure> {
        let refuse = |reason| cannot("mkdir", "create directory", path, reason);
        if self.fs.directories.contains_key(path) {
            return if parents { Ok(()) } else { Err(refuse("File exists")) };
        }
        let parent = path.rsplit_once('/').filter(|_| path.starts_with(&format!("{MOUNT}/")));
        let (parent, _) = parent.ok_or_else(|| refuse("Permission denied"))?;
        if parents {
            self.make_directory(parent, 0o755, true)?;
        }
        let Directory { project, inherit, .. } =
            *self.fs.directories.get(parent).ok_or_else(|| refuse(MISSING))?;
        let project = if inherit { project } else { 0 };
        if self.room(project, "mdt") == Some(0) {
            return Err(refuse("Disk quota exceeded"));
        }
        let made = Directory { mode, project, inherit, file_kib: None };
        self.fs.directories.insert(path.to_owned(), made);
        Ok(())
    }

    /// What a project may still take: inodes of the `mdt`, or KiB of the `ost`.
    fn room(&self, project: u32, target: &str) -> Option<u64> {
        let quota = self.fs.quotas.get(&project)?;
        self.fs.enforced.get(target).filter(|kinds| kinds.contains('p'))?;
        let (kib, files) = self.fs.usage(project);
        match target {
            "mdt" => (quota.inode_hard != 0).then(|| quota.inode_hard.saturating_sub(files)),
            _ => (quota.block_hard != 0)
                .then(|| quota.block_hard.saturating_add(OVERSHOOT_KIB).saturating_sub(kib)),
        }
    }

    /// Makes a new file, as large as the quota lets it be.
    pub fn fallocate(&mut self, words: &[&str]) -> Outcome {
        let arguments = Arguments::parse("fallocate", words, &[], &["-l"])?;
        let bytes = parse_limit(arguments.required("-l")?, 1);
        let kib = bytes.ok_or_else(|| Failure::usage("fallocate"))?.div_ceil(1024);
        let path = resolve(arguments.only_operand()?);
        self.make_directory(&path, 0o644, false)?;
        let Some(file) = self.fs.directories.remove(&path) else { return Ok(String::new()) };
        let written = self.room(file.project, "ost").map_or(kib, |room| room.min(kib));
        self.fs.directories.insert(path, Directory { file_kib: Some(written), ..file });
        (written == kib)
            .then(String::new)
            .ok_or_else(|| Failure::new(1, "fallocate: fallocate failed: Disk quota exceeded"))
    }

    pub fn list(&self, given: &str) -> Outcome {
        let path = resolve(given);
        if !self.fs.directories.contains_key(&path) {
            return Err(Failure::new(2, format!("ls: cannot access '{given}': {MISSING}")));
        }
        let below = self.fs.below(&path);
        let names = below.iter().map(|inner| &inner[path.len() + 1..]);
        Ok(names.filter(|name| !name.contains('/')).map(|name| format!("{name}\n")).collect())
    }

    pub fn chmod(&mut self, words: &[&str]) -> Outcome {
        let [mode, path] = Arguments::parse("chmod", words, &[], &[])?.operands[..] else {
            return Err(Failure::usage("chmod"));
        };
        let directory = self.fs.directories.get_mut(&resolve(path));
        directory.ok_or_else(|| cannot("chmod", "access", path, MISSING))?.mode =
            parse_mode("chmod", mode)?;
        Ok(String::new())
    }

    pub fn rmdir(&mut self, words: &[&str]) -> Outcome {
        let path = resolve(Arguments::parse("rmdir", words, &[], &[])?.only_operand()?);
        let refuse =
            |reason| Failure::new(1, format!("rmdir: failed to remove '{path}': {reason}"));
        if path == MOUNT {
            return Err(refuse("Device or resource busy"));
        }
        if !self.fs.below(&path).is_empty() {
            return Err(refuse("Directory not empty"));
        }
        self.fs.directories.remove(&path).ok_or_else(|| refuse(MISSING))?;
        Ok(String::new())
    }

    /// Only `rm` takes any time here, so only it may be given a limit.
    pub fn timeout(&mut self, words: &[&str]) -> Outcome {
        let misused = |reason| Failure::new(TIMEOUT_MISUSED, format!("timeout: {reason}"));
        let [seconds, "rm", arguments @ ..] = words else {
            return Err(misused("unsupported command"));
        };
        let limit = seconds.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
        let removals = match limit.ok_or_else(|| misused("invalid time interval"))? {
            Duration::ZERO => usize::MAX,
            limit => limit.div_duration_f64(REMOVAL_TIME) as usize,
        };
        self.rm(arguments, removals)
    }

    /// Works from the leaves up, and is stopped after `removals` of them. Aimed at the mount
    /// point, it empties the filesystem before it fails, as the real one does.
    pub fn rm(&mut self, words: &[&str], removals: usize) -> Outcome {
        let arguments = Arguments::parse("rm", words, &["-r", "-f", "--one-file-system"], &[])?;
        if arguments.has("-f") && arguments.operands.iter().all(|it| it.starts_with(EXPORTS_DIR)) {
            return self.remove_exports_files(&arguments.operands);
        }
        let path = resolve(arguments.only_operand()?);
        let refuse = |reason| Err(cannot("rm", "remove", &path, reason));
        if !self.fs.directories.contains_key(&path) {
            return if arguments.has("-f") { Ok(String::new()) } else { refuse(MISSING) };
        }
        if !arguments.has("-r") && self.fs.directories[&path].file_kib.is_none() {
            return refuse("Is a directory");
        }
        let below = self.fs.below(&path);
        for inner in below.iter().rev().take(removals) {
            self.fs.directories.remove(inner);
        }
        if below.len() >= removals {
            return Err(Failure::new(TIMED_OUT, ""));
        }
        if path == MOUNT {
            return refuse("Device or resource busy");
        }
        self.fs.directories.remove(&path);
        Ok(String::new())
    }

    pub fn test(&self, words: &[&str]) -> Outcome {
        let exists = |path| self.fs.directories.contains_key(&resolve(path));
        let holds = match words {
            ["-d" | "-e", path] => exists(path),
            ["!", "-d" | "-e", path] => !exists(path),
            ["-w", path] => (exists(path) || *path == EXPORTS_DIR) && self.as_root("test").is_ok(),
            _ => return Err(Failure::new(2, "test: unsupported expression")),
        };
        holds.then(String::new).ok_or_else(|| Failure::new(1, ""))
    }

    pub fn stat(&self, words: &[&str]) -> Outcome {
        let arguments = Arguments::parse("stat", words, &[], &["-c", "--format"])?;
        let path = arguments.only_operand()?;
        let directory = self.fs.directories.get(&resolve(path));
        let mode = directory.ok_or_else(|| cannot("stat", "statx", path, MISSING))?.mode;
        let format = arguments.value("-c").or(arguments.value("--format"));
        let fields = [
            ("%a", format!("{mode:o}")),
            ("%F", "directory".into()),
            ("%u", "0".into()),
            ("%g", "0".into()),
            ("%n", path.into()),
        ];
        let format = format!("{}\n", format.unwrap_or("  File: %n\n  Type: %F\nAccess: (%a)"));
        Ok(fields.iter().fold(format, |text, (field, value)| text.replace(field, value)))
    }
}
