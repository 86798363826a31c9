//! `lfs`: projects and their quotas.

use super::coreutils::resolve;
use super::filesystem::Quota;
use super::shell::{Arguments, EINVAL, ENOENT, Failure, Outcome, Shell};
use crate::LustreVersion::{V2_16, V2_17};

const UNRELIABLE: &str = "Some errors happened when getting quota info. Some devices may be not \
                          working or deactivated. The data in \"[]\" is inaccurate.\n";
/// The width of a quota report's first column.
const PATH_WIDTH: usize = 15;

impl Shell<'_> {
    pub fn lfs(&mut self, words: &[&str]) -> Outcome {
        match words {
            ["--version"] => Ok(format!("lfs {}\n", self.release())),
            ["project", words @ ..] => self.project(words),
            ["setquota", words @ ..] => self.set_quota(words),
            ["quota", words @ ..] => self.report_quota(words),
            _ => Err(Failure::usage("lfs")),
        }
    }

    fn existing(&self, path: &str) -> Result<String, Failure> {
        let missing = format!("lfs: failed to stat '{path}': No such file or directory");
        let path = Some(resolve(path)).filter(|path| self.fs.directories.contains_key(path));
        path.ok_or_else(|| Failure::new(ENOENT, missing))
    }

    fn project(&mut self, words: &[&str]) -> Outcome {
        let arguments = Arguments::parse("lfs project", words, &["-s", "-r", "-d"], &["-p"])?;
        let given = arguments.only_operand()?;
        let path = self.existing(given)?;
        if arguments.has("-d") && !arguments.has("-p") {
            let directory = self.fs.directories[&path];
            let flag = if directory.inherit { 'P' } else { '-' };
            return Ok(format!("{:5} {flag} {given}\n", directory.project));
        }
        let project = project_id(&arguments)?;
        self.admit_addition("lfs project")?;
        let below = if arguments.has("-r") { self.fs.below(&path) } else { Vec::new() };
        for path in below.into_iter().chain([path]) {
            if let Some(directory) = self.fs.directories.get_mut(&path) {
                directory.project = project;
                directory.inherit |= arguments.has("-s");
            }
        }
        Ok(String::new())
    }

    fn set_quota(&mut self, words: &[&str]) -> Outcome {
        let options = ["-p", "-b", "-B", "-i", "-I"];
        let arguments = Arguments::parse("lfs setquota", words, &[], &options)?;
        self.existing(arguments.only_operand()?)?;
        let project = project_id(&arguments)?;
        let old = self.fs.quotas.get(&project).copied().unwrap_or_default();
        let limit = |option, unit, old| match arguments.value(option) {
            None => Ok(old),
            Some(text) => parse_limit(text, unit).ok_or_else(|| Failure::usage("lfs setquota")),
        };
        let quota = Quota {
            block_soft: limit("-b", 1024, old.block_soft)?,
            block_hard: limit("-B", 1024, old.block_hard)?,
            inode_soft: limit("-i", 1, old.inode_soft)?,
            inode_hard: limit("-I", 1, old.inode_hard)?,
        };
        let inverted = |soft, hard| hard != 0 && soft > hard;
        if inverted(quota.block_soft, quota.block_hard)
            || inverted(quota.inode_soft, quota.inode_hard)
        {
            return Err(Failure::new(EINVAL, "lfs setquota: quotactl failed: Invalid argument"));
        }
        if quota == Quota::default() {
            self.fs.quotas.remove(&project);
        } else {
            self.admit_addition("lfs setquota")?;
            self.fs.quotas.insert(project, quota);
        }
        Ok(String::new())
    }

    fn report_quota(&self, words: &[&str]) -> Outcome {
        let arguments = Arguments::parse("lfs quota", words, &["-q"], &["-p"])?;
        let path = arguments.only_operand()?;
        self.existing(path)?;
        let project = project_id(&arguments)?;
        let quota = self.fs.quotas.get(&project);
        let Quota { block_soft, block_hard, inode_soft, inode_hard } =
            quota.copied().unwrap_or_default();
        let (kib, files) = self.fs.usage(project);
        let conditions = &self.fs.conditions;
        let timer = match conditions.grace_lapsed {
            false => "6d23h59m",
            true if self.version >= V2_16 => "expired",
            true => "none",
        };
        let standing = |used: u64, soft: u64, hard: u64| {
            let in_grace = soft != 0 && used > soft;
            (in_grace || hard != 0 && used >= hard, if in_grace { timer } else { "-" })
        };
        let (blocks_over, block_grace) = standing(kib, block_soft, block_hard);
        let (files_over, file_grace) = standing(files, inode_soft, inode_hard);
        // 2.17 stars the files too when the blocks are over.
        let files_over = files_over || blocks_over && self.version >= V2_17;
        let [blocks_star, files_star] =
            [blocks_over, files_over].map(|it| if it { '*' } else { ' ' });
        // The missing target's share is left out.
        let used = if conditions.target_down { format!("[{}]", kib / 2) } else { kib.to_string() };

        let mut report = String::new();
        if !arguments.has("-q") {
            let columns = if self.version >= V2_17 {
                "kbytes  bquota  blimit  bgrace   files  iquota  ilimit  igrace"
            } else {
                "kbytes   quota   limit   grace   files   quota   limit   grace"
            };
            report += &format!("Disk quotas for prj {project} (pid {project}):\n");
            report += &format!("     Filesystem  {columns}\n");
        }
        report += &if path.len() > PATH_WIDTH && self.version < V2_16 {
            format!("{path}\n{:PATH_WIDTH$}", "")
        } else {
            format!("{path:>PATH_WIDTH$}")
        };
        report +=
            &format!(" {used:>7}{blocks_star} {block_soft:6} {block_hard:7} {block_grace:>7}");
        report +=
            &format!(" {files:7}{files_star} {inode_soft:6} {inode_hard:7} {file_grace:>7}\n");
        if conditions.target_down {
            return Err(Failure::new(1, "").after_printing(report + UNRELIABLE));
        }
        if quota.is_none() {
            report += &format!("pid {project} is using default block quota setting\n");
            report += &format!("pid {project} is using default file quota setting\n");
        }
        Ok(report)
    }
}

fn project_id(arguments: &Arguments) -> Result<u32, Failure> {
    let text = arguments.required("-p")?;
    let id = text.parse().ok().filter(|id| *id != u32::MAX);
    id.ok_or_else(|| Failure::new(EINVAL, format!("lfs: invalid project ID '{text}'")))
}

/// A limit in multiples of `unit`. A bare number already is one, and suffixes are binary.
pub fn parse_limit(text: &str, unit: u64) -> Option<u64> {
    let Some(digits) = text.strip_suffix(|last: char| last.is_ascii_alphabetic()) else {
        return text.parse().ok();
    };
    let power = "KMGTPE".find(&text[digits.len()..].to_ascii_uppercase())? + 1;
    digits.parse::<u64>().ok()?.checked_mul((1 << (10 * power)) / unit)
}
