//! Chooses among the free machines of one flavor.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use domain::{MachineId, TenantId};
use proto::baremetal::v1::{PlacementGroup, PlacementStrategy};

use crate::model::Topology;

pub struct Pool {
    /// The machines that stand in the same place, the least used first.
    cells: BTreeMap<Topology, Vec<MachineId>>,
    /// What each tenant's reservation still keeps for it.
    owed: HashMap<TenantId, usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Placement {
    pub strategy: PlacementStrategy,
    pub by: PlacementGroup,
}

impl Pool {
    pub fn new(cells: BTreeMap<Topology, Vec<MachineId>>, owed: HashMap<TenantId, usize>) -> Self {
        Self { cells, owed }
    }

    pub fn available_to(&self, tenant_id: &TenantId) -> usize {
        let free = self.cells.values().map(Vec::len).sum();
        available(free, &self.owed, Some(tenant_id))
    }

    pub fn owed_to(&self, tenant_id: &TenantId) -> usize {
        self.owed.get(tenant_id).copied().unwrap_or(0)
    }

    /// All or none.
    pub fn take(
        &mut self,
        tenant_id: &TenantId,
        count: usize,
        how: Placement,
    ) -> Option<Vec<MachineId>> {
        if self.available_to(tenant_id) < count {
            return None;
        }
        self.owed.entry(tenant_id.clone()).and_modify(|owed| *owed = owed.saturating_sub(count));

        let mut groups = BTreeMap::<String, Vec<&mut Vec<MachineId>>>::new();
        for (topology, machines) in &mut self.cells {
            groups.entry(topology.group(how.by).to_owned()).or_default().push(machines);
        }
        let lengths = |cells: &[&mut Vec<_>]| Vec::from_iter(cells.iter().map(|it| it.len()));
        let sizes: Vec<usize> = groups.values().map(|cells| lengths(cells).iter().sum()).collect();
        let shares = match (how.strategy, sizes.split_first()) {
            (PlacementStrategy::Spread, _) => evenly(&sizes, count),
            // Machines in no known group may be anywhere, so they come last.
            (_, Some((_, known))) if groups.contains_key("") => {
                let shares = fewest(known, count);
                [vec![count - shares.iter().sum::<usize>()], shares].concat()
            }
            _ => fewest(&sizes, count),
        };
        let mut taken = Vec::with_capacity(count);
        for (cells, share) in groups.into_values().zip(shares).filter(|(_, share)| *share > 0) {
            let parts = fewest(&lengths(&cells), share);
            cells.into_iter().zip(parts).for_each(|(cell, part)| taken.extend(cell.drain(..part)));
        }
        Some(taken)
    }

    /// A stand-in for a machine at `place`, which keeps its order's shape if it can.
    pub fn nearest(
        &self,
        tenant_id: &TenantId,
        place: &Topology,
        not: &[MachineId],
    ) -> Option<&MachineId> {
        use PlacementGroup::{IbSwitch, NvlinkDomain, Rack};
        let is_apart =
            |other: &Topology, by| place.group(by).is_empty() || place.group(by) != other.group(by);
        let candidates = self.cells.iter().filter_map(|(topology, machines)| {
            let distance = [NvlinkDomain, IbSwitch, Rack].map(|by| is_apart(topology, by));
            Some((distance, machines.iter().find(|id| !not.contains(id))?))
        });
        let nearest = candidates.min_by_key(|(distance, _)| *distance);
        nearest.filter(|_| self.available_to(tenant_id) > 0).map(|(_, id)| id)
    }
}

/// Where too few are free to keep every promise, whoever is owed some may still take those.
pub fn available(free: usize, owed: &HashMap<TenantId, usize>, to: Option<&TenantId>) -> usize {
    let own = to.and_then(|tenant_id| owed.get(tenant_id)).copied().unwrap_or(0);
    free.saturating_sub(owed.values().sum::<usize>() - own).max(own.min(free))
}

/// How much to take of each, so that the fewest are touched. The remainder comes from the smallest
/// that holds it, which keeps large groups whole for large orders.
fn fewest(sizes: &[usize], mut left: usize) -> Vec<usize> {
    let mut shares = vec![0; sizes.len()];
    let mut largest_first: Vec<_> = sizes.iter().copied().enumerate().collect();
    largest_first.sort_by_key(|&(_, size)| Reverse(size));
    for (position, &(index, size)) in largest_first.iter().enumerate() {
        if size >= left {
            let fitting = largest_first[position..].iter().filter(|(_, size)| *size >= left);
            shares[fitting.min_by_key(|(_, size)| *size).map_or(index, |(index, _)| *index)] = left;
            break;
        }
        shares[index] = size;
        left -= size;
    }
    shares
}

/// How much to take of each, one at a time, from the largest down.
fn evenly(sizes: &[usize], count: usize) -> Vec<usize> {
    let mut largest_first: Vec<_> = (0..sizes.len()).collect();
    largest_first.sort_by_key(|&index| Reverse(sizes[index]));
    let round = |round| largest_first.iter().take_while(move |&&index| sizes[index] > round);
    let mut shares = vec![0; sizes.len()];
    (0..count).flat_map(round).take(count).for_each(|&index| shares[index] += 1);
    shares
}

#[cfg(test)]
mod tests {
    use super::{evenly, fewest};

    fn cases() -> impl Iterator<Item = (Vec<usize>, usize)> {
        let mut random = fastrand::Rng::with_seed(6);
        (0..2000).map(move |_| {
            let sizes = Vec::from_iter((0..random.usize(1..9)).map(|_| random.usize(..12)));
            let count = random.usize(..=sizes.iter().sum::<usize>());
            (sizes, count)
        })
    }

    fn assert_whole(sizes: &[usize], shares: &[usize], count: usize) {
        assert_eq!(shares.iter().sum::<usize>(), count, "{sizes:?}");
        assert!(shares.iter().zip(sizes).all(|(share, size)| share <= size), "{sizes:?}");
    }

    #[test]
    fn no_choice_of_groups_is_smaller_than_a_packed_one() {
        for (sizes, count) in cases() {
            let shares = fewest(&sizes, count);
            assert_whole(&sizes, &shares, count);
            let holds = |choice: &u32| {
                (0..sizes.len())
                    .filter(|at| choice >> at & 1 == 1)
                    .map(|at| sizes[at])
                    .sum::<usize>()
                    >= count
            };
            let best = (0..1 << sizes.len()).filter(holds).map(u32::count_ones).min().unwrap();
            assert_eq!(
                shares.iter().filter(|&&share| share > 0).count(),
                best as usize,
                "{sizes:?}"
            );
        }
        assert_eq!(fewest(&[32, 5, 9, 32], 40), [32, 0, 8, 0]);
    }

    #[test]
    fn a_spread_gives_no_group_two_more_than_one_with_room() {
        for (sizes, count) in cases() {
            let shares = evenly(&sizes, count);
            assert_whole(&sizes, &shares, count);
            let most = *shares.iter().max().unwrap();
            assert!(
                shares.iter().zip(&sizes).all(|(&it, &size)| it == size || it + 1 >= most),
                "{sizes:?}"
            );
        }
    }
}
