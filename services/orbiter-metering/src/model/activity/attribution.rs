//! Divides an hour of a machine's readings among its holders.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use domain::{NodeId, time::Time};

use super::{
    Device, SLOT,
    holder::{Holder, Holders, Verdict},
    track::{MachineHour, Reading, Track, TrackKey},
};
use crate::model::window::Window;

const IDLE_SPELL: TimeDelta = TimeDelta::minutes(30);

/// A span throughout which so many devices gave readings.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub span: Window,
    pub devices: i64,
}

/// One kind of device of one lease in one hour.
#[derive(Debug, Default)]
pub struct Measured {
    /// In order, and without overlap.
    pub seen: Vec<Run>,
    pub busy_millis: i64,
}

impl Measured {
    pub fn millis(&self) -> i64 {
        self.seen.iter().map(|run| run.span.millis() * run.devices).sum()
    }

    pub fn seen_until(&self) -> Option<Time> {
        self.seen.last().map(|run| run.span.to)
    }

    fn of(holder: &Holder, device: Device, hour: Time, track: &Track) -> Self {
        let held = holder.lease.count(device);
        let (mut seen, mut busy) = (Vec::<Run>::new(), 0);
        for (slot, reading) in track.readings(hour) {
            let devices = match device {
                // An exporter can claim any number.
                Device::Gpu => held.min(reading.devices.into()),
                // A kernel need not count CPUs as the flavor does.
                Device::Cpu => held,
            };
            let Some(span) = holder.within(slot).filter(|_| devices > 0) else { continue };
            busy += span.millis() * devices * i64::from(reading.busy);
            match seen.last_mut() {
                Some(run) if run.span.to == span.from && run.devices == devices => {
                    run.span.to = span.to
                }
                _ => seen.push(Run { span, devices }),
            }
        }
        Self { seen, busy_millis: busy / i64::from(Reading::FULL) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LeaseHour {
    pub node_id: NodeId,
    pub hour: Time,
    pub device: Device,
}

/// Activity that no known lease accounts for.
#[derive(Debug)]
pub struct Stray {
    pub of: MachineHour,
    pub device: Device,
    /// From its first reading to its last.
    pub span: Window,
    pub millis: i64,
}

impl Stray {
    /// `None` for a short idle spell. A node that fails before it is ACTIVE leaves one, and no lease
    /// will ever explain it.
    fn new(of: &MachineHour, device: Device, track: &Track) -> Option<Self> {
        let readings: Vec<_> = track.readings(of.hour).collect();
        let is_short = SLOT * readings.len() as i32 <= IDLE_SPELL;
        if is_short && readings.iter().all(|(_, reading)| reading.is_idle()) {
            return None;
        }
        let span = Window { from: readings.first()?.0.from, to: readings.last()?.0.to };
        let millis = readings.iter().map(|(slot, it)| slot.millis() * i64::from(it.devices)).sum();
        Some(Self { of: of.clone(), device, span, millis })
    }
}

#[derive(Debug, Default)]
pub struct Attribution {
    pub measured: Vec<(LeaseHour, Measured)>,
    pub strays: Vec<Stray>,
}

impl Attribution {
    /// `tracks` are all those of the machine in that hour.
    pub fn add(&mut self, of: &MachineHour, tracks: &[(&TrackKey, &Track)], holders: &Holders) {
        let hour = of.hour;
        for device in Device::ALL {
            let mut held = BTreeMap::new();
            let mut stray = Track::default();
            for (key, track) in tracks.iter().filter(|(key, _)| key.device == device) {
                for (slot, reading) in track.readings(hour) {
                    let sampled = Window { from: slot.to - device.reach(), to: slot.to };
                    let into = match holders.judge(sampled, key.scraped_as.as_ref(), reading) {
                        Verdict::Holder(holder) => {
                            let entry = held.entry(&holder.lease.node_id);
                            &mut entry.or_insert_with(|| (holder, Track::default())).1
                        }
                        Verdict::Stray => &mut stray,
                        Verdict::Nobody => continue,
                    };
                    into.note(hour, slot.from, reading);
                }
            }

            for (node_id, (holder, track)) in held {
                let measured = Measured::of(holder, device, hour, &track);
                if !measured.seen.is_empty() {
                    self.measured
                        .push((LeaseHour { node_id: node_id.clone(), hour, device }, measured));
                }
            }
            self.strays.extend(Stray::new(of, device, &stray));
        }
    }
}
