//! Every change that succeeded is in the audit log, and the log is whole.

use crate::audit::{
    Evidence,
    checks::{Findings, group},
};

pub fn check(Evidence { journal, trail, .. }: &Evidence, found: &mut Findings) {
    // An entry that was recorded as unknown gets a second record if its end still comes.
    let entries = group(trail.changes.iter().map(|it| ((&it.correlation_id, &it.entry_id), it)));
    let successes =
        entries.iter().filter(|(_, records)| records.iter().all(|it| it.allows_success()));
    let successes = group(successes.map(|(&ids, _)| ids));

    // Clients that choose their own ids use one for several requests, so each must be counted.
    for (id, requests) in group(journal.changes.iter().map(|it| (&it.correlation_id, &it.request)))
    {
        let recorded = successes.get(id).map_or(0, Vec::len);
        if recorded < requests.len() {
            found.add(format!("{requests:?} succeeded as {id}, and the audit log has {recorded}"));
        }
    }
    if let Some(damage) = &trail.damage {
        found.add(format!("gpuaas audit verify failed: {damage}"));
    }
}
