//! What the guarantees mean for alerts, subscriptions and the feed.

use std::collections::BTreeSet;

use super::Findings;
use crate::audit::{Evidence, Guarantee};

pub fn check(guarantee: Guarantee, evidence: &Evidence, found: &mut Findings) {
    match guarantee {
        Guarantee::Delivered => delivered(evidence, found),
        Guarantee::Idempotent => stored_once(evidence, found),
        Guarantee::Walled => walled(evidence, found),
        _ => {}
    }
}

fn delivered(Evidence { journal, records, devices, views, .. }: &Evidence, found: &mut Findings) {
    let mut followed = journal.feed.iter().zip(&records.feed);
    if let Some((read, due)) = followed.find(|(read, due)| **read != due.event_id) {
        found.add(format!("a reader of the feed got event {read} in place of {}", due.event_id));
    }
    let arrived = devices.subscribed.iter().map(|(name, event)| (name.as_str(), &event.id));
    let arrived = BTreeSet::from_iter(arrived);
    let dead = BTreeSet::from_iter(views.dead_letters.iter().map(|letter| &letter.event_id));
    for event in &records.feed {
        let is_wanted =
            event.for_tenant && ["node.", "alert."].iter().any(|it| event.r#type.starts_with(it));
        let Some(tenant) =
            event.tenant_id.as_ref().filter(|it| is_wanted && journal.subscribers.contains(it))
        else {
            continue;
        };
        if !arrived.contains(&(tenant.0.as_str(), &event.event_id))
            && !dead.contains(&event.event_id)
        {
            found.add(format!("event {} has not reached {tenant}'s subscription", event.event_id));
        }
    }
}

fn stored_once(Evidence { journal, records, .. }: &Evidence, found: &mut Findings) {
    for name in journal.alerts.keys() {
        let states = Vec::from_iter(
            records.alerts.iter().filter(|it| it.alert.name == *name).map(|it| it.firing),
        );
        if states != [false] {
            found.add(format!(
                "alert {name} fired and was resolved once, and is stored as firing: {states:?}"
            ));
        }
    }
}

fn walled(Evidence { journal, records, devices, .. }: &Evidence, found: &mut Findings) {
    for (name, event) in &devices.subscribed {
        if event.tenantid.as_ref().is_none_or(|tenant| tenant.0 != *name) {
            found.add(format!(
                "{name}'s subscription got event {} of {:?}",
                event.id, event.tenantid
            ));
        }
    }
    for stored in &records.alerts {
        if let Some((holder, owner)) =
            journal.alerts.get(&stored.alert.name).zip(stored.tenant_id.as_ref())
            && holder != owner
        {
            found.add(format!(
                "alert {} on {holder}'s node was given to {owner}",
                stored.alert.name
            ));
        }
    }
}
