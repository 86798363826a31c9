//! An hour of one exporter's readings.

use domain::{MachineId, NodeId, time::Time};

use super::{Device, HOUR, SLOT};
use crate::model::window::Window;

const SLOTS: usize = (HOUR.num_seconds() / SLOT.num_seconds()) as usize;

/// What one slot showed. The default is no reading at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reading {
    pub devices: u16,
    /// Their mean utilisation, out of [`Self::FULL`].
    pub busy: u16,
}

impl Reading {
    pub const FULL: u16 = 10_000;

    /// `busy` is the sum of the devices' utilisations, each from 0 to 1.
    pub fn new(devices: f64, busy: f64) -> Self {
        let share = (busy / devices).clamp(0.0, 1.0);
        Self { devices: devices as u16, busy: (share * f64::from(Self::FULL)).round() as u16 }
    }

    /// Under 5%, since a running system is never quite at rest.
    pub fn is_idle(self) -> bool {
        self.busy < Self::FULL / 20
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MachineHour {
    pub machine_id: MachineId,
    pub hour: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TrackKey {
    pub of: MachineHour,
    pub device: Device,
    /// The node that service discovery named.
    pub scraped_as: Option<NodeId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Track(Vec<Reading>);

impl Default for Track {
    fn default() -> Self {
        Self(vec![Reading::default(); SLOTS])
    }
}

impl Track {
    /// Notes a reading for the slot of `hour` that begins at `at`. Of two, the fuller one stays, so
    /// neither repeats nor their order matter.
    pub fn note(&mut self, hour: Time, at: Time, reading: Reading) {
        let index = usize::try_from((at - hour).num_seconds() / SLOT.num_seconds());
        if let Some(slot) = index.ok().and_then(|index| self.0.get_mut(index)) {
            *slot = reading.max(*slot);
        }
    }

    /// Takes the newer track's readings. Where it has none, or fewer devices, the old ones stay:
    /// the server may have lost what it once had.
    pub fn update(&mut self, newer: &Self) {
        for (old, &new) in self.0.iter_mut().zip(&newer.0) {
            if new.devices >= old.devices {
                *old = new;
            }
        }
    }

    /// The slots that have a reading, in order.
    pub fn readings(&self, hour: Time) -> impl Iterator<Item = (Window, Reading)> {
        let read = (0..).zip(&self.0).filter(|(_, reading)| reading.devices > 0);
        read.map(move |(index, &reading)| {
            let from = hour + SLOT * index;
            (Window { from, to: from + SLOT }, reading)
        })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.iter().flat_map(|it| [it.devices, it.busy]).flat_map(u16::to_be_bytes).collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let read = |&[a, b, c, d]: &[u8; 4]| Reading {
            devices: u16::from_be_bytes([a, b]),
            busy: u16::from_be_bytes([c, d]),
        };
        (bytes.len() == SLOTS * 4).then(|| Self(bytes.as_chunks().0.iter().map(read).collect()))
    }
}
