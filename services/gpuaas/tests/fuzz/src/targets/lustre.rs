//! What `lfs`, `lctl` and `exportfs` print. Each parser gets each input.

use storage_plugin::drivers::{
    gateway,
    lustre::{
        output::{Fileset, Marking, Quota, Range, by_nodemap},
        stats::Work,
    },
};

pub fn accepts(input: &[u8]) -> bool {
    let printed = String::from_utf8_lossy(input);
    let parsers = [ranges, quota, marking, fileset, nodemaps, work, exports];
    parsers.map(|parser| parser(&printed)).contains(&true)
}

/// A range that goes unread passes for one that was removed.
fn ranges(printed: &str) -> bool {
    let Ok(ranges) = Range::parse_list(printed) else { return false };
    assert!(printed.trim().starts_with('[') && printed.trim().ends_with(']'), "it is no list");
    let words = printed.split(|it: char| it.is_whitespace() || "[]{},".contains(it));
    assert_eq!(ranges.len(), words.filter(|&word| word == "start_nid:").count());
    true
}

fn quota(printed: &str) -> bool {
    let Ok(quota) = Quota::parse(printed) else { return false };
    let Quota { used_kib, used_files, limits } = quota;
    let again =
        format!("/lustre\n {used_kib}* 0 {} - {used_files} 0 {} -", limits.kib, limits.files);
    assert_eq!(Quota::parse(&again).unwrap(), quota);
    // A directory with files in it never fits in less than they take.
    let too_few_gb = used_kib.saturating_sub(1) >> 20;
    assert_eq!(quota.fits_in(too_few_gb), used_files <= 1);
    true
}

fn marking(printed: &str) -> bool {
    let Ok(Marking { project, inherited }) = Marking::parse(printed) else { return false };
    assert!(printed.contains(&project.0.to_string()));
    assert_eq!(inherited, printed.split_whitespace().nth(1) == Some("P"));
    true
}

fn fileset(printed: &str) -> bool {
    let Some(path) = Fileset::parse(printed).path else { return false };
    assert!(path.starts_with('/') && printed.contains(&path));
    assert!(!Fileset::all(printed).is_empty(), "the search for drift would miss it");
    true
}

fn nodemaps(printed: &str) -> bool {
    let all = by_nodemap(printed);
    let written = all.iter().map(|(name, value)| format!("nodemap.{name}.ranges={value}\n"));
    let names = |all: &[(&str, String)]| Vec::from_iter(all.iter().map(|it| it.0.to_owned()));
    assert_eq!(names(&by_nodemap(&String::from_iter(written))), names(&all));
    !all.is_empty()
}

/// The same lines twice are twice the work.
fn work(printed: &str) -> bool {
    let once = Work::by_target(printed);
    let twice = Work::by_target(&format!("{printed}\nmdt.\n{printed}"));
    for (target, work) in &once {
        assert_eq!(twice[target].operations, work.operations.saturating_mul(2));
        assert_eq!(twice[target].microseconds, work.microseconds.saturating_mul(2));
    }
    !once.is_empty()
}

fn exports(printed: &str) -> bool {
    let Ok(exports) = gateway::parse(printed) else { return false };
    for pair in Vec::from_iter(printed.split_whitespace()).chunks(2) {
        let (client, _) = pair[1].split_once('(').unwrap();
        assert!(exports.0[pair[0]].contains_key(client), "a rule went unread");
    }
    !exports.0.is_empty()
}
