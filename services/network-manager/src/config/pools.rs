use std::{net::Ipv4Addr, num::NonZeroU16, ops::RangeInclusive};

use anyhow::ensure;
use ipnet::Ipv4Net;
use serde::Deserialize;

use crate::model::{HANDOFFS, Layout, overlap};

/// The `[pools]` section: what is ours to hand out.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pools {
    pub vrf_vlans: Span,
    pub network_vlans: Span,
    pub vrf_vnis: Span,
    pub network_vnis: Span,
    pub pkeys: Span,
    /// Cut into one block for each network.
    pub subnets: Ipv4Net,
    /// The prefix length of a worker subnet, which is half a block.
    pub worker_prefix: u8,
    /// How many VRFs are kept ready for networks to come.
    pub warm_vrfs: u16,
    /// Keeps one tenant from emptying the pools.
    pub networks_per_tenant: NonZeroU16,
}

/// Both ends are included.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Span {
    pub first: u32,
    pub last: u32,
}

impl Default for Pools {
    fn default() -> Self {
        Self {
            vrf_vlans: Span { first: 2000, last: 2299 },
            network_vlans: Span { first: 2300, last: 2999 },
            vrf_vnis: Span { first: 50_000, last: 59_000 },
            network_vnis: Span { first: 30_000, last: 49_000 },
            pkeys: Span { first: 0x100, last: 0x7ffe },
            subnets: Ipv4Net::new_assert(Ipv4Addr::new(10, 128, 0, 0), 9),
            worker_prefix: 20,
            warm_vrfs: 0,
            networks_per_tenant: const { NonZeroU16::new(16).unwrap() },
        }
    }
}

impl Span {
    pub(crate) fn values(self) -> RangeInclusive<u32> {
        self.first..=self.last
    }

    fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

pub(super) const VLANS: RangeInclusive<u32> = 2..=4094;
const VNIS: RangeInclusive<u32> = 1..=16_777_214;
/// Short of 0x7fff, the default partition.
const PKEYS: RangeInclusive<u32> = 1..=0x7ffe;

impl Pools {
    pub(super) fn validate(&self) -> anyhow::Result<()> {
        for (key, span, bounds) in [
            ("vrf_vlans", self.vrf_vlans, VLANS),
            ("network_vlans", self.network_vlans, VLANS),
            ("vrf_vnis", self.vrf_vnis, VNIS),
            ("network_vnis", self.network_vnis, VNIS),
            ("pkeys", self.pkeys, PKEYS),
        ] {
            let (low, high) = bounds.into_inner();
            ensure!(
                [low, span.first, span.last, high].is_sorted(),
                "bad setting `pools.{key}`: expected {low} <= first <= last <= {high}"
            );
        }
        ensure!(
            !self.vrf_vlans.overlaps(self.network_vlans),
            "bad setting `pools.network_vlans`: it overlaps `pools.vrf_vlans`"
        );
        ensure!(
            !self.vrf_vnis.overlaps(self.network_vnis),
            "bad setting `pools.network_vnis`: it overlaps `pools.vrf_vnis`"
        );
        ensure!(
            (16..=21).contains(&self.worker_prefix),
            "bad setting `pools.worker_prefix`: expected 16 to 21, so that the largest order fits"
        );
        let block = Layout::block_prefix(self.worker_prefix);
        ensure!(
            self.subnets.prefix_len() <= block && self.subnets == self.subnets.trunc(),
            "bad setting `pools.subnets`: expected the address of a network of /{block} or larger"
        );
        ensure!(
            !overlap(self.subnets, HANDOFFS),
            "bad setting `pools.subnets`: it overlaps {HANDOFFS}, which links the firewall to VPCs"
        );
        Ok(())
    }
}
