//! No password, token or key reaches a log, an error, a webhook or an unencrypted column.

use super::Findings;
use crate::audit::{Evidence, Needles};

pub fn check(evidence: &Evidence, found: &mut Findings) {
    let Evidence { journal, records, devices, logs, secrets, .. } = evidence;
    let needles = Needles::new(secrets.iter().chain(&journal.secrets));
    let mut search = |place: &str, text: &str| {
        needles.find(text).for_each(|name| found.add(format!("{name} is in {place}")));
    };
    for (child, log) in logs {
        search(&format!("{child}'s log"), log);
    }
    for (table, rows) in &records.dump {
        rows.iter().for_each(|row| search(table, &row.to_string()));
    }
    journal.refusals.iter().for_each(|refusal| search("an error", refusal));
    devices.inbox.iter().for_each(|webhook| search("a webhook", &webhook.body));
}
