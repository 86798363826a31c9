//! Partitions and their members.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use proto::common::v1::{ForeignMember, IsolationLayer::Pkey, Wall};

use super::{Books, Comparison};
use crate::{
    drivers::ufm::{Members, Subnet},
    model::{Machine, PKey},
};

const LIMITED: &str = "the default partition is limited";
const SECURED: &str = "the subnet manager is secured against the hosts";

pub(super) fn compare(subnet: &Subnet, storage: &Members, books: &Books, out: &mut Comparison) {
    compare_machines(subnet, books, out);

    let mut guests = HashMap::<_, BTreeSet<_>>::new();
    for (seat, cabling) in books.guests().flat_map(Machine::footprints) {
        guests.entry(&seat.tenant_id).or_default().extend(&cabling.guids);
    }
    // A tenant's networks share one partition, which is at rest if any of them is.
    let mut partitions = BTreeMap::new();
    for (network, plan, at_rest) in books.plans() {
        if let Some(pkey) = plan.pkey() {
            *partitions.entry((&network.tenant_id, pkey)).or_insert(false) |= at_rest;
        }
    }

    let nobody = Members::new();
    for ((tenant_id, pkey), at_rest) in partitions {
        let subject = format!("partition {pkey}");
        if !at_rest {
            out.add_wall(Some(tenant_id), Wall::changing(Pkey, subject));
            continue;
        }
        let members = subnet.partitions.get(&pkey).unwrap_or(&nobody);
        let line = |guid| format!("storage port {guid}");
        let expected = storage.iter().map(line).chain([LIMITED, SECURED].map(String::from));
        let actual = storage.intersection(members).map(line);
        let actual = actual.chain(subnet.default_is_limited.then(|| LIMITED.to_owned()));
        let actual = actual.chain(subnet.is_secured.then(|| SECURED.to_owned()));
        out.add_wall(
            Some(tenant_id),
            Wall::compare(Pkey, &subject, expected.collect(), actual.collect()),
        );
        out.repairs.partitions.extend((!storage.is_subset(members)).then_some(pkey));

        let is_guest = |guid| guests.get(tenant_id).is_some_and(|own| own.contains(guid));
        for guid in members.difference(storage).filter(|&guid| !is_guest(guid)) {
            let (found_in, member) = (subject.clone(), format!("GUID {guid}"));
            let stray =
                ForeignMember { layer: Pkey.into(), found_in, member, project_ids: Vec::new() };
            out.of(Some(tenant_id)).foreign_members.push(stray);
            out.repairs.stray_guids.entry(pkey).or_default().insert(guid.clone());
        }
    }
}

fn compare_machines(subnet: &Subnet, books: &Books, out: &mut Comparison) {
    let mut memberships = HashMap::<_, Vec<PKey>>::new();
    for (&pkey, members) in &subnet.partitions {
        members.iter().for_each(|guid| memberships.entry(guid).or_default().push(pkey));
    }
    for (Machine { id, cabling, .. }, seat, plan) in books.seats() {
        let Some(own) = seat.pkey.filter(|_| !cabling.guids.is_empty()) else { continue };
        let line = |guid, pkey| match pkey == own {
            true => format!("GUID {guid} in partition {own}"),
            false => format!("GUID {guid} in a foreign partition"),
        };
        let expected = cabling.guids.iter().map(|guid| line(guid, own));
        let actual = cabling.guids.iter().flat_map(|guid| {
            memberships.get(guid).into_iter().flatten().map(move |&pkey| line(guid, pkey))
        });
        let wall = match plan {
            Some(_) => Wall::compare(Pkey, id, expected.collect(), actual.collect()),
            None => Wall::changing(Pkey, id),
        };
        out.add_machine(id, &seat.tenant_id, wall);
    }
}
