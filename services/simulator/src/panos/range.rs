//! Spans of IPv4 addresses and of ports.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub first: Ipv4Addr,
    pub last: Ipv4Addr,
}

impl Span {
    pub const ALL: Self = Self { first: Ipv4Addr::UNSPECIFIED, last: Ipv4Addr::BROADCAST };

    /// The subnet of `10.0.0.1/24`. An address alone is a /32.
    pub fn subnet(text: &str) -> Option<Self> {
        let length = text.split_once('/').map_or("32", |(_, length)| length);
        let length = u32::from(number(length).filter(|length| *length <= 32)?);
        let (address, hosts) = (host(text)?.to_bits(), u32::MAX.checked_shr(length).unwrap_or(0));
        Some(Self { first: (address & !hosts).into(), last: (address | hosts).into() })
    }

    /// `10.0.0.1-10.0.0.9`.
    pub fn range(text: &str) -> Option<Self> {
        let (first, last) = text.split_once('-')?;
        let span = Self { first: first.parse().ok()?, last: last.parse().ok()? };
        (span.first <= span.last).then_some(span)
    }

    /// Either form, as a rule takes them.
    pub fn literal(text: &str) -> Option<Self> {
        Self::subnet(text).or_else(|| Self::range(text))
    }

    pub fn contains(self, address: Ipv4Addr) -> bool {
        (self.first..=self.last).contains(&address)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    /// One less than the number of its addresses.
    pub fn width(self) -> u32 {
        self.last.to_bits() - self.first.to_bits()
    }

    /// The addresses at which it starts, and stops, to apply.
    pub fn edges(self) -> [Ipv4Addr; 2] {
        [self.first, self.last.to_bits().saturating_add(1).into()]
    }
}

/// The address in `10.0.0.1/24`.
pub fn host(text: &str) -> Option<Ipv4Addr> {
    text.split('/').next()?.parse().ok()
}

/// Digits and nothing else.
pub fn number(text: &str) -> Option<u16> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

/// `22,8000-8100`.
pub fn ports(text: &str) -> Option<Vec<RangeInclusive<u16>>> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(number(first)?..=number(last)?).filter(|range| !range.is_empty())
    };
    text.split(',').map(range).collect()
}
