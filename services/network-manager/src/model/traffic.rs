//! Turns ports' running totals into bytes sent. In doubt, it counts too little.

use std::collections::{BTreeMap, HashMap};

use domain::{PortGuid, time::Time};
use serde::{Deserialize, Serialize};

/// Bytes a second on a link of 800 Gb/s, the fastest that there is.
const LINE_RATE: f64 = 100e9;

/// What a port has sent since its counter was last reset.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// As text, since MongoDB's integers are signed.
    #[serde(with = "as_text")]
    pub bytes: u64,
    /// By the fabric's clock.
    pub at: Time,
}

/// How far each of one project's ports has been counted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic(BTreeMap<PortGuid, Mark>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Mark {
    /// Tells one lease of a port from the next.
    held_since: Time,
    sample: Sample,
    /// It has grown faster than a link can send, and has not fallen since.
    doubted: bool,
    fall: Option<Fall>,
}

/// A counter that fell was reset, or was misread. Only later readings tell which.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Fall {
    /// What it showed before, all of which was counted.
    #[serde(with = "as_text")]
    from: u64,
    /// What it showed after, until the next reading bears that out.
    #[serde(with = "as_text")]
    unconfirmed: u64,
}

impl Traffic {
    /// Moves on to `samples`, and returns the bytes sent. `held` has each port of the project, and
    /// since when it has had it.
    pub fn advance(
        &mut self,
        held: &[(PortGuid, Time)],
        samples: &HashMap<PortGuid, Sample>,
    ) -> u64 {
        let (before, mut sent) = (std::mem::take(&mut self.0), 0_u64);
        for &(ref guid, held_since) in held {
            let old = before.get(guid).copied().filter(|it| it.held_since == held_since);
            // A sample from before the lease would count its forerunner's bytes in the next one.
            let newer_than = old.map_or(held_since, |old| old.sample.at);
            let new = samples.get(guid).filter(|new| new.at > newer_than).map(|&sample| {
                let first = (Mark { held_since, sample, doubted: false, fall: None }, 0);
                let (mark, bytes) = old.map_or(first, |old| old.follow(sample));
                sent = sent.saturating_add(bytes);
                mark
            });
            self.0.extend(new.or(old).map(|mark| (guid.clone(), mark)));
        }
        sent
    }
}

impl Mark {
    /// The next mark, and the bytes that were surely sent until it.
    fn follow(self, sample: Sample) -> (Self, u64) {
        let (old, new) = (self.sample.bytes, sample.bytes);
        let seconds = (sample.at - self.sample.at).as_seconds_f64().max(1.0);
        let is_possible = |bytes: u64| bytes as f64 <= LINE_RATE * seconds;
        let mark = |doubted, fall| Self { sample, doubted, fall, ..self };
        match self.fall {
            // After a doubtful reading it may be back at its true total, which was counted before.
            fall if new < old && self.doubted => (mark(false, fall), 0),
            _ if new < old => {
                let unconfirmed = if is_possible(new) { new } else { 0 };
                (mark(false, Some(Fall { from: old, unconfirmed })), 0)
            }
            Some(Fall { from, .. }) if new >= from && is_possible(new - from) => {
                (mark(self.doubted, None), new - from)
            }
            fall if !is_possible(new - old) => (mark(true, fall), 0),
            Some(fall) => (
                mark(self.doubted, Some(Fall { unconfirmed: 0, ..fall })),
                new - old + fall.unconfirmed,
            ),
            None => (mark(self.doubted, None), new - old),
        }
    }
}

mod as_text {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(number: &u64, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(number)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
        String::deserialize(input)?.parse().map_err(D::Error::custom)
    }
}
