//! How much a directory or a volume may hold, and the quota behind that.

use domain::{OrderId, TierName};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub gb: u64,
    pub tier: Option<TierName>,
}

impl Size {
    /// Almost 4 EiB. Lustre counts bytes in 64 bits, and a limit that overflowed could come out as 0.
    pub const MAX_GB: u64 = u32::MAX as u64;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Allowance {
    /// `None` is unlimited.
    pub gb: Option<u64>,
    pub tier: Option<TierName>,
    /// What metering holds the quota under. A directory that was never sized has none.
    pub order: Option<OrderId>,
    /// Their quota goes back once Lustre no longer allows their size.
    pub superseded: Vec<OrderId>,
}

impl Allowance {
    pub fn is_ordered_as(&self, Size { gb, tier }: &Size) -> bool {
        self.order.is_some() && self.gb == Some(*gb) && self.tier == *tier
    }

    pub fn reorder(&mut self, Size { gb, tier }: Size, order: OrderId) {
        (self.gb, self.tier) = (Some(gb), tier);
        self.superseded.extend(self.order.replace(order));
    }

    /// Makes all of its quota due to go back.
    pub fn give_up(&mut self) {
        self.superseded.extend(self.order.take());
    }
}
