//! Reads what `lctl` and `lfs` print, in each release's layout.

use std::{fmt, net::Ipv4Addr};

use domain::{Error, Result};

use crate::model::LustreProject;

pub(super) fn unreadable(printed: &str) -> Error {
    Error::unavailable("Lustre gave an answer that cannot be relied on")
        .caused_by(format!("it printed {printed:.500}"))
}

/// The words of one of `lctl`'s lists, which look like JSON but are not.
fn words(printed: &str) -> impl Iterator<Item = &str> {
    printed
        .split(|c: char| c.is_whitespace() || "[]{},".contains(c))
        .filter(|word| !word.is_empty())
}

/// The values that follow `key` in such a list.
fn values<'a>(printed: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    words(printed)
        .zip(words(printed).skip(1))
        .filter(move |(word, _)| *word == key)
        .map(|pair| pair.1)
}

/// Splits what `lctl get_param nodemap.*.FIELD` prints into each nodemap's name and value, which
/// may run over several lines.
pub fn by_nodemap(printed: &str) -> Vec<(&str, String)> {
    let mut all: Vec<(&str, String)> = Vec::new();
    for line in printed.lines() {
        let start = line
            .strip_prefix("nodemap.")
            .and_then(|rest| Some((rest.split_once('.')?.0, rest.split_once('=')?.1)));
        match (start, all.last_mut()) {
            (Some((name, value)), _) => all.push((name, value.to_owned())),
            (None, Some((_, value))) => value.extend(["\n", line]),
            (None, None) => {}
        }
    }
    all
}

/// A nodemap's `fileset` parameter.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Fileset {
    pub path: Option<String>,
    /// Releases that print a list also keep the fileset across a restart by themselves.
    pub persists: bool,
}

impl Fileset {
    /// The primary one, and the alternates that 2.17 allows.
    pub fn all(printed: &str) -> Vec<String> {
        words(printed).filter(|word| word.starts_with('/')).map(str::to_owned).collect()
    }

    pub fn parse(printed: &str) -> Self {
        let persists = printed.trim_start().starts_with('[');
        let path = if persists { values(printed, "primary:").next() } else { Some(printed.trim()) };
        Self { path: path.filter(|path| path.starts_with('/')).map(str::to_owned), persists }
    }
}

/// Consecutive addresses on one LNet network.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Range {
    first: Ipv4Addr,
    last: Ipv4Addr,
    network: String,
}

impl Range {
    pub fn new(first: Ipv4Addr, last: Ipv4Addr, network: &str) -> Self {
        // Lustre prints network 0 without its number.
        let unnumbered = network.strip_suffix('0').filter(|kind| !kind.ends_with(char::is_numeric));
        Self { first, last, network: unnumbered.unwrap_or(network).to_owned() }
    }

    /// Reads a nodemap's `ranges` parameter.
    pub fn parse_list(printed: &str) -> Result<Vec<Self>> {
        // A range that went unread would pass for one that was removed.
        let is_list = printed.trim().starts_with('[') && printed.trim().ends_with(']');
        let begun = words(printed).filter(|&word| word == "start_nid:").count();
        match Self::parse_some(printed) {
            (ranges, 0) if is_list && ranges.len() == begun => Ok(ranges),
            _ => Err(unreadable(printed)),
        }
    }

    /// Those of IPv4 addresses, and how many others there are, such as `0@lo`.
    pub fn parse_some(printed: &str) -> (Vec<Self>, usize) {
        let range = |(first, last): (&str, &str)| {
            let ((first, network), (last, _)) = (first.split_once('@')?, last.split_once('@')?);
            Some(Self::new(first.parse().ok()?, last.parse().ok()?, network))
        };
        let ends = values(printed, "start_nid:").zip(values(printed, "end_nid:"));
        let ranges: Vec<_> = ends.filter_map(range).collect();
        let others = printed.matches('{').count().abs_diff(ranges.len());
        (ranges, others)
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.network == other.network && self.first <= other.first && other.last <= self.last
    }
}

/// As `lctl` takes it: `10.8.1.[10-17]@o2ib`.
impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let octet = |(low, high): (u8, u8)| {
            if low == high { low.to_string() } else { format!("[{low}-{high}]") }
        };
        let octets = self.first.octets().into_iter().zip(self.last.octets()).map(octet);
        write!(f, "{}@{}", octets.collect::<Vec<_>>().join("."), self.network)
    }
}

/// What `lfs project -d` says of a directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marking {
    pub project: LustreProject,
    /// Whether new files get the project too.
    pub inherited: bool,
}

impl Marking {
    pub fn parse(printed: &str) -> Result<Self> {
        let mut fields = printed.split_whitespace();
        match (fields.next().and_then(|id| id.parse().ok()), fields.next()) {
            (Some(id), Some(flag @ ("P" | "-"))) => {
                Ok(Self { project: LustreProject(id), inherited: flag == "P" })
            }
            _ => Err(unreadable(printed)),
        }
    }
}

/// What `lfs quota -q` says of a project.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    pub used_kib: u64,
    pub used_files: u64,
    pub limits: Limits,
}

/// Hard limits, as Lustre has them: 0 is unlimited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub kib: u64,
    pub files: u64,
}

impl Quota {
    /// The directory itself counts towards its project too.
    pub fn files_within(&self) -> u64 {
        self.used_files.saturating_sub(1)
    }

    pub fn fits_in(&self, gb: u64) -> bool {
        self.files_within() == 0 || gb > 0 && self.used_kib <= Limits::of(Some(gb)).kib
    }

    /// A long path has a line to itself, a star marks usage over a limit, and notes may follow.
    /// A number in brackets is a guess, and is refused.
    pub fn parse(printed: &str) -> Result<Self> {
        let fields: Vec<_> = printed.split_whitespace().skip(1).collect();
        let number = |index: usize| {
            let number =
                fields.get(index).and_then(|field| field.trim_end_matches('*').parse().ok());
            number.ok_or_else(|| unreadable(printed))
        };
        let limits = Limits { kib: number(2)?, files: number(6)? };
        Ok(Self { used_kib: number(0)?, used_files: number(4)?, limits })
    }
}
