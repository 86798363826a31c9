//! Measured use: what the exporters showed, and whose it is. No bill depends on it.

pub mod attribution;
pub mod holder;
pub mod report;
pub mod steps;
pub mod track;

use chrono::TimeDelta;
use domain::time::Time;

/// The resolution of measuring, and the interval at which machines must be scraped.
pub const SLOT: TimeDelta = TimeDelta::seconds(15);
pub const HOUR: TimeDelta = TimeDelta::hours(1);

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumString, strum::IntoStaticStr,
)]
pub enum Device {
    #[strum(serialize = "GPU")]
    Gpu,
    #[strum(serialize = "CPU")]
    Cpu,
}

impl Device {
    pub const ALL: [Self; 2] = [Self::Gpu, Self::Cpu];

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// How far back from a slot's end its samples may lie. Five seconds are spare, so that a scrape
    /// that is a moment late leaves no gap. A CPU's rate takes two samples.
    pub fn reach(self) -> TimeDelta {
        TimeDelta::seconds(match self {
            Self::Gpu => 20,
            Self::Cpu => 35,
        })
    }
}

/// The last multiple of `unit` since the epoch that is not after `time`.
pub fn floor(time: Time, unit: TimeDelta) -> Time {
    time - TimeDelta::milliseconds(time.timestamp_millis().rem_euclid(unit.num_milliseconds()))
}

pub fn ceil(time: Time, unit: TimeDelta) -> Time {
    let below = floor(time, unit);
    if below == time { time } else { below + unit }
}
