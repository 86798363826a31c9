//! Layouts of real releases that the simulator does not produce on request.

use storage_plugin::{
    drivers::{
        gateway,
        lustre::output::{Limits, Quota, Range},
    },
    model::{Access, Rule},
};

#[test]
fn a_quota_is_read_in_each_layout() {
    let expected = Quota { used_kib: 2100, used_files: 7, limits: Limits { kib: 2048, files: 0 } };
    for printed in [
        "  /lustre  2100* 0 2048 - 7 0 0 -\n",
        "/mnt/a/rather/long/path\n     2100* 1024 2048 none 7 0 0 -\n",
        "/lustre 2100* 1024 2048 expired 7* 0 0 -\npid 9 is using default file quota setting\n",
    ] {
        assert_eq!(Quota::parse(printed).unwrap(), expected);
    }
}

#[test]
fn an_unreliable_quota_is_refused() {
    for printed in ["/lustre [2100] 0 2048 - 7 0 0 -", "/lustre 2100 0", ""] {
        assert!(Quota::parse(printed).unwrap_err().is_transient());
    }
}

#[test]
fn a_range_is_written_back_as_lctl_takes_it() {
    let printed = "[\n { id: 1, start_nid: 10.8.1.10@o2ib, end_nid: 10.8.1.17@o2ib },\n \
                   { id: 2, start_nid: 10.9.0.1@o2ib10, end_nid: 10.9.0.1@o2ib10 }\n]\n";
    let ranges: Vec<_> = Range::parse_list(printed).unwrap().iter().map(Range::to_string).collect();
    assert_eq!(ranges, ["10.8.1.[10-17]@o2ib", "10.9.0.1@o2ib10"]);
}

#[test]
fn an_unreadable_range_does_not_pass_for_none() {
    assert_eq!(Range::parse_list("[\n\n]\n").unwrap(), []);
    assert!(Range::parse_list("[ { id: 1, nids: 10.8.1.0/24@o2ib } ]").is_err());
}

#[test]
fn exports_are_read_whether_or_not_the_path_has_its_own_line() {
    let printed = "/lustre/acme  \t10.1.0.4(sync,wdelay,hide,fsid=7,sec=sys,rw,secure,root_squash)\n\
                   /lustre/a/rather/long/path\n\t\t<world>(sync,no_subtree_check,ro,root_squash)\n";
    let exports = gateway::parse(printed).unwrap().0;
    assert_eq!(
        exports["/lustre/acme"]["10.1.0.4"],
        Rule { access: Access::ReadWrite, fsid: Some(7), confined: true }
    );
    assert_eq!(
        exports["/lustre/a/rather/long/path"]["<world>"],
        Rule { access: Access::ReadOnly, fsid: None, confined: false }
    );
    assert!(gateway::parse("/lustre/acme 10.1.0.4").unwrap_err().is_transient());
}

#[test]
fn a_range_of_another_kind_is_counted_beside_the_rest() {
    let printed = "[ { id: 1, start_nid: 0@lo, end_nid: 0@lo }, { id: 2, start_nid: 10.9.0.1@o2ib, end_nid: 10.9.0.1@o2ib } ]";
    let (ranges, others) = Range::parse_some(printed);
    assert_eq!((ranges[0].to_string(), ranges.len(), others), ("10.9.0.1@o2ib".into(), 1, 1));
}
