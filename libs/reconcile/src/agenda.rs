//! Which record a free worker takes next. Tenants take turns, so that one's large order holds up
//! no other's small one.
//!
//! An agenda is only a hint, kept in memory: a claim decides whether a record is really due, and a
//! sweep finds whatever is missing here.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque, hash_map::Entry};

use domain::{TenantId, time::Time};

use crate::storage::Due;

/// A tenant that had nothing waiting goes first, for this many records.
const FIRST_TURN: usize = 8;
/// Long enough that a device's writer can merge one tenant's changes.
const TURN: usize = 32;
/// After so many newcomers' records a regular gets one, so that small orders starve no large one.
const NEWCOMERS_IN_A_ROW: usize = 16;

/// Records of no tenant take their turns together.
type Share = Option<TenantId>;

#[derive(Default)]
pub(crate) struct Agenda {
    later: BTreeMap<(Time, String), Share>,
    queues: HashMap<Share, VecDeque<String>>,
    queued: HashSet<String>,
    /// Whose turn it is, and how much of it is left. Each queue is in one of these.
    newcomers: VecDeque<(Share, usize)>,
    regulars: VecDeque<(Share, usize)>,
    newcomers_in_a_row: usize,
    /// What the workers have, and whether it came due again meanwhile.
    taken: HashMap<String, Option<Share>>,
}

impl Agenda {
    pub(crate) fn add(&mut self, Due { id, tenant_id, at }: Due) {
        self.later.insert((at, id), tenant_id);
    }

    /// When the next record comes due that is not due yet.
    pub(crate) fn next_at(&self) -> Option<Time> {
        self.later.first_key_value().map(|((at, _), _)| *at)
    }

    /// Queues the records whose time has come.
    pub(crate) fn advance(&mut self, now: Time) {
        while let Some(first) = self.later.first_entry().filter(|first| first.key().0 <= now) {
            let ((_, id), share) = first.remove_entry();
            self.enqueue(id, share);
        }
    }

    /// The record is not offered again until it is given back.
    pub(crate) fn take(&mut self) -> Option<String> {
        let overdue = self.newcomers_in_a_row >= NEWCOMERS_IN_A_ROW && !self.regulars.is_empty();
        let turns = if overdue || self.newcomers.is_empty() {
            self.newcomers_in_a_row = 0;
            &mut self.regulars
        } else {
            self.newcomers_in_a_row += 1;
            &mut self.newcomers
        };
        let (share, left) = turns.pop_front()?;
        let queue = self.queues.get_mut(&share)?;
        let id = queue.pop_front()?;
        if queue.is_empty() {
            self.queues.remove(&share);
        } else if left > 1 {
            turns.push_front((share, left - 1));
        } else {
            self.regulars.push_back((share, TURN));
        }
        self.queued.remove(&id);
        self.taken.insert(id.clone(), None);
        Some(id)
    }

    pub(crate) fn give_back(&mut self, id: String) {
        if let Some(Some(share)) = self.taken.remove(&id) {
            self.enqueue(id, share);
        }
    }

    /// How many records are due and wait for a worker.
    pub(crate) fn backlog(&self) -> usize {
        self.queued.len()
    }

    fn enqueue(&mut self, id: String, share: Share) {
        if let Some(again) = self.taken.get_mut(&id) {
            *again = Some(share);
        } else if self.queued.insert(id.clone()) {
            match self.queues.entry(share) {
                Entry::Occupied(queue) => queue.into_mut().push_back(id),
                Entry::Vacant(none) => {
                    self.newcomers.push_back((none.key().clone(), FIRST_TURN));
                    none.insert([id].into());
                }
            }
        }
    }
}
