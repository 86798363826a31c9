//! The seven meters. Each is counted in whole units so small that adding them up loses nothing.

use std::ops::{AddAssign, Index, IndexMut};

use domain::money::Decimal;
use proto::metering::v1 as api;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

/// So many of a meter's smallest unit: GPU-milliseconds, byte-milliseconds, bytes and so on.
pub type Count = i128;

pub const MILLIS_PER_HOUR: Count = 3_600_000;
/// Quantities and prices have this many places, which tells every millisecond apart.
pub const PLACES: u32 = 9;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Meter {
    GpuHours,
    CpuHours,
    NodeHours,
    ClusterHours,
    SlurmGpuHours,
    StorageGbHours,
    IbTb,
}

/// What a usage record is of.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Kind {
    Node,
    Cluster,
    SlurmJob,
    Storage,
    Infiniband,
}

impl Meter {
    pub fn kind(self) -> Kind {
        match self {
            Self::GpuHours | Self::CpuHours | Self::NodeHours => Kind::Node,
            Self::ClusterHours => Kind::Cluster,
            Self::SlurmGpuHours => Kind::SlurmJob,
            Self::StorageGbHours => Kind::Storage,
            Self::IbTb => Kind::Infiniband,
        }
    }

    /// The count that a price is for.
    pub fn unit(self) -> Count {
        match self {
            // A binary gigabyte, as quota has it.
            Self::StorageGbHours => MILLIS_PER_HOUR << 30,
            Self::IbTb => 1_000_000_000_000,
            _ => MILLIS_PER_HOUR,
        }
    }

    /// For showing: to nine places, with halves rounded away from zero.
    pub fn quantity(self, count: Count) -> Decimal {
        let (unit, scale) = (self.unit(), Count::pow(10, PLACES));
        let fraction = (count % unit * scale + count.signum() * (unit / 2)) / unit;
        let billionths = (count / unit).saturating_mul(scale).saturating_add(fraction);
        Decimal::try_from_i128_with_scale(billionths, PLACES).unwrap_or(Decimal::MAX)
    }

    pub fn read(wire: api::Meter) -> Option<Self> {
        Self::VARIANTS.iter().copied().find(|meter| meter.wire() == wire)
    }

    pub fn wire(self) -> api::Meter {
        match self {
            Self::GpuHours => api::Meter::GpuHours,
            Self::CpuHours => api::Meter::CpuHours,
            Self::NodeHours => api::Meter::NodeHours,
            Self::ClusterHours => api::Meter::ClusterHours,
            Self::SlurmGpuHours => api::Meter::SlurmGpuHours,
            Self::StorageGbHours => api::Meter::StorageGbHours,
            Self::IbTb => api::Meter::IbTb,
        }
    }
}

impl Kind {
    /// The one meter that every record of this kind moves.
    pub fn meter(self) -> Meter {
        match self {
            Self::Node => Meter::NodeHours,
            Self::Cluster => Meter::ClusterHours,
            Self::SlurmJob => Meter::SlurmGpuHours,
            Self::Storage => Meter::StorageGbHours,
            Self::Infiniband => Meter::IbTb,
        }
    }
}

/// One count for each meter.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts([Count; Meter::VARIANTS.len()]);

impl Counts {
    pub fn map(self, change: impl Fn(Count) -> Count) -> Self {
        Self(self.0.map(change))
    }
}

impl Index<Meter> for Counts {
    type Output = Count;

    fn index(&self, meter: Meter) -> &Count {
        &self.0[meter as usize]
    }
}

impl IndexMut<Meter> for Counts {
    fn index_mut(&mut self, meter: Meter) -> &mut Count {
        &mut self.0[meter as usize]
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(count, more)| *count += more);
    }
}
