//! Moves machines' InfiniBand ports, with one change for each partition and direction.

use std::collections::{BTreeMap, HashMap};

use domain::{NetworkId, Result};
use reconcile::Claim;

use super::wiring::plan_to_join;
use crate::{
    drivers::ufm::{Members, Ufm},
    model::{Machine, Network, PKey, Plan},
    store::Finding,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Move {
    OutOf(PKey),
    Into(PKey),
}

/// One machine's moves, or why it cannot make them.
type Moves<'a> = Result<Vec<(Move, &'a Members)>, String>;

pub async fn apply(
    ufm: &Ufm,
    claim: &Claim,
    networks: &HashMap<NetworkId, Network>,
    machines: &[Machine],
) -> Result<Vec<Finding>> {
    let joining = machines.iter().filter(|machine| machine.joining().is_some());
    let arriving = joining.flat_map(|machine| &machine.cabling.guids).cloned().collect();
    let unknown = ufm.unknown_ports(&arriving).await?;
    let wanted: Vec<_> = machines.iter().map(|it| moves_of(it, networks, &unknown)).collect();

    let mut merged = BTreeMap::<Move, Members>::new();
    for (step, guids) in wanted.iter().flatten().flatten() {
        merged.entry(*step).or_default().extend(guids.iter().cloned());
    }
    let mut read_back = BTreeMap::new();
    for (step, guids) in merged {
        let members = match step {
            Move::OutOf(pkey) => ufm.evict(claim, pkey, &guids).await,
            Move::Into(pkey) => ufm.admit(claim, pkey, &guids).await,
        };
        if let Err(error) = &members {
            tracing::warn!(error = domain::chain(error), "cannot change a partition");
        }
        read_back.insert(step, members);
    }

    let verify = |(step, guids): (Move, &Members)| match (step, read_back.get(&step)) {
        (Move::OutOf(_), Some(Ok(members))) if guids.is_disjoint(members) => Ok(()),
        (Move::Into(_), Some(Ok(members))) if guids.is_subset(members) => Ok(()),
        (_, Some(Err(error))) => Err(error.detail.clone()),
        _ => Err("UFM does not show the change yet".to_owned()),
    };
    let results = wanted.into_iter().map(|moves| moves?.into_iter().try_for_each(verify));
    let finding = |(machine, result): (&Machine, _)| {
        Finding::new(machine, result).miscabled(!machine.cabling.guids.is_disjoint(&unknown))
    };
    Ok(machines.iter().zip(results).map(finding).collect())
}

fn moves_of<'a>(
    machine: &'a Machine,
    networks: &HashMap<NetworkId, Network>,
    unknown: &Members,
) -> Moves<'a> {
    let Some(seat) = machine.joining() else {
        let exits = machine.leaving.iter().filter_map(|old| {
            // A key that the network has let go of may be another tenant's by now.
            let pkey = networks.get(&old.seat.network_id)?.plan.as_ref().and_then(Plan::pkey)?;
            Some((Move::OutOf(pkey), &old.cabling.guids))
        });
        return Ok(exits.collect());
    };
    let guids = &machine.cabling.guids;
    if let Some(guid) = guids.intersection(unknown).next() {
        return Err(format!("UFM knows no host port {guid}"));
    }
    Ok(Vec::from_iter(plan_to_join(networks, seat)?.pkey().map(|pkey| (Move::Into(pkey), guids))))
}
