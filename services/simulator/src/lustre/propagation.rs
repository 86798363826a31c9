//! Nodemaps change on the MGS, and take effect on the MDS a while later.

use std::collections::BTreeMap;
use std::time::Instant;

use super::conditions::{Conditions, Server};
use super::filesystem::{DEFAULT_NODEMAP, Filesystem, Nodemap, Outdated};
use super::nid::NETWORK;
use crate::inventory::MachineId;

/// The nodemaps as one host knows them.
pub struct View<'a> {
    pub active: bool,
    pub nodemaps: &'a BTreeMap<String, Nodemap>,
}

impl Filesystem {
    /// A shorter delay also applies to the changes that are under way.
    pub(super) fn set_conditions(&mut self, conditions: Conditions) {
        self.forget_delivered();
        self.conditions = conditions;
    }

    /// Call it before each change, so that the MDS goes on without it for now.
    pub(super) fn hold_back(&mut self) {
        self.forget_delivered();
        if !self.conditions.propagation.is_zero() {
            let (active, nodemaps) = (self.nodemaps_active, self.nodemaps().clone());
            self.outdated.push_back(Outdated { changed_at: Instant::now(), active, nodemaps });
        }
    }

    fn forget_delivered(&mut self) {
        let delay = self.conditions.propagation;
        self.outdated.retain(|old| old.changed_at.elapsed() < delay);
    }

    fn still_on_mds(&self) -> Option<&Outdated> {
        self.outdated.iter().find(|old| old.changed_at.elapsed() < self.conditions.propagation)
    }

    pub(super) fn seen_from(&self, server: Server) -> View<'_> {
        match self.still_on_mds().filter(|_| server == Server::Mds) {
            Some(old) => View { active: old.active, nodemaps: &old.nodemaps },
            None => View { active: self.nodemaps_active, nodemaps: self.nodemaps() },
        }
    }

    /// The one that the MDS would apply to the machine. `None` while nodemaps are inactive.
    pub(super) fn nodemap_in_force(&self, id: MachineId) -> Option<&Nodemap> {
        let View { active, nodemaps } = self.seen_from(Server::Mds);
        let holds = |nodemap: &&Nodemap| {
            let mut ranges = nodemap.ranges().values().filter(|range| range.network == NETWORK);
            ranges.any(|range| (range.start..=range.end).contains(&id.ib_address()))
        };
        let own = match self.still_on_mds() {
            Some(_) => nodemaps.values().find(holds),
            None => self.nodemap_of(id).and_then(|name| nodemaps.get(name)),
        };
        own.or_else(|| nodemaps.get(DEFAULT_NODEMAP)).filter(|_| active)
    }
}
