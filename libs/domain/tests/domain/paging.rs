use std::collections::BTreeSet;

use domain::page::Page;

fn list(keys: &BTreeSet<&'static str>, size: u32, token: &str) -> (Vec<&'static str>, String) {
    let page = Page::parse(size, token).unwrap();
    let after = keys.iter().copied().filter(|&key| key > page.after.as_str());
    page.finish(after.take(page.fetch_limit() as usize).collect(), |&key| key.to_owned())
}

#[test]
fn changes_between_pages_neither_skip_nor_repeat_an_item() {
    let mut keys = BTreeSet::from(["b", "c", "d", "e"]);
    let (first, token) = list(&keys, 2, "");
    assert_eq!(first, ["b", "c"]);

    keys.remove("c");
    keys.extend(["a", "aa"]);
    // A last page that is exactly full leads to no empty one.
    assert_eq!(list(&keys, 2, &token), (vec!["d", "e"], String::new()));
}

#[test]
fn a_page_holds_a_hundred_by_default_and_a_thousand_at_most() {
    assert_eq!(Page::parse(0, "").unwrap().fetch_limit(), 101);
    assert_eq!(Page::parse(1000, "").unwrap().fetch_limit(), 1001);
    assert_eq!(Page::parse(1001, "").unwrap_err().detail, "page_size: must be at most 1000");
}

#[test]
fn a_made_up_token_is_refused() {
    // Not base64, not UTF-8, and a NUL that PostgreSQL would choke on.
    for token in ["!!", "_w", "AA"] {
        assert!(Page::parse(0, token).unwrap_err().detail.starts_with("page_token: "), "{token}");
    }
}
