//! The matrix keeps up with the contract.

use std::collections::BTreeSet;

use strum::VariantArray;

use super::{background, cases, oauth, things::Kind, wire::CONTRACT};

#[test]
fn every_rpc_has_a_case() {
    let users = cases::all().into_iter().map(|case| case.rpc);
    let oauth = oauth::cases(&oauth::Papers::default()).into_iter().map(|case| case.rpc);
    let routed: BTreeSet<_> = users.chain(oauth).collect();
    let background = background::cases(&background::Papers::default())
        .into_iter()
        .map(|case| case.rpc)
        .collect();

    // Each name is struck off once, so a second RPC of the same name finds no case.
    let mut unused = [routed, background];
    for rpc in CONTRACT.iter() {
        let had_one = unused[usize::from(rpc.http.is_none())].remove(rpc.descriptor.name());
        assert!(had_one, "{} has no case; docs/isolation.md says how to add one", rpc.path);
    }
    assert!(unused.iter().all(BTreeSet::is_empty), "cases without an RPC: {unused:?}");
}

#[test]
fn every_id_that_a_user_can_send_is_sent() {
    let cases = cases::all();
    for rpc in CONTRACT.iter() {
        let cases: Vec<_> = cases.iter().filter(|case| case.rpc == rpc.descriptor.name()).collect();
        let named = cases.iter().flat_map(|case| case.names).map(|kind| kind.field());
        let sent: Vec<_> = named.chain(cases.iter().flat_map(|case| case.fresh.clone())).collect();
        // A principal's `provider` is its identity provider.
        let is_meant = |kind: &&Kind| **kind != Kind::Provider || !rpc.path.contains("Principal");
        for id in Kind::VARIANTS.iter().filter(is_meant).map(|kind| kind.field()) {
            let takes_it =
                !cases.is_empty() && rpc.descriptor.input().get_field_by_name(id).is_some();
            assert!(!takes_it || sent.contains(&id), "no case of {} sends {id}", rpc.path);
        }
    }
}
