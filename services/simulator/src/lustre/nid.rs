//! Lustre network identifiers, such as `10.8.1.10@o2ib`, and ranges of them.

use std::fmt;
use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

/// The network that the machines are on.
pub const NETWORK: &str = "o2ib";

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Range {
    pub network: String,
    pub start: Ipv4Addr,
    pub end: Ipv4Addr,
}

#[derive(Debug, PartialEq, Eq)]
pub enum BadRange {
    Malformed,
    HasGaps,
}

impl Range {
    /// Reads an address, a pattern such as `10.8.1.[10-17]@o2ib`, or CIDR where that is allowed.
    pub fn parse(text: &str, allow_cidr: bool) -> Result<Self, BadRange> {
        let (addresses, network) = text.split_once('@').ok_or(BadRange::Malformed)?;
        let kind = network.trim_end_matches(|c: char| c.is_ascii_digit());
        if !matches!(kind, "o2ib" | "tcp") {
            return Err(BadRange::Malformed);
        }
        // Network 0 has two spellings.
        let network = if &network[kind.len()..] == "0" { kind } else { network };
        let (start, end) = match addresses.split_once('/') {
            Some((address, prefix)) if allow_cidr => {
                cidr(address, prefix).ok_or(BadRange::Malformed)
            }
            Some(_) => Err(BadRange::Malformed),
            None => pattern(addresses),
        }?;
        Ok(Self { network: network.to_owned(), start, end })
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { network, start, end } = self;
        write!(f, "start_nid: {start}@{network}, end_nid: {end}@{network}")
    }
}

pub fn cidr(address: &str, prefix: &str) -> Option<(Ipv4Addr, Ipv4Addr)> {
    let address = address.parse::<Ipv4Addr>().ok()?.to_bits();
    let prefix = prefix.parse().ok().filter(|prefix| *prefix <= 32)?;
    let hosts = u32::MAX.checked_shr(prefix).unwrap_or(0);
    Some(((address & !hosts).into(), (address | hosts).into()))
}

fn pattern(text: &str) -> Result<(Ipv4Addr, Ipv4Addr), BadRange> {
    let octets = text.split('.').map(octet).collect::<Result<Vec<_>, _>>()?;
    let octets: [(u8, u8); 4] = octets.try_into().map_err(|_| BadRange::Malformed)?;
    // Once one octet varies, those after it must take every value.
    let mut after_first_span = octets.iter().skip_while(|(low, high)| low == high).skip(1);
    if after_first_span.any(|span| *span != (0, u8::MAX)) {
        return Err(BadRange::HasGaps);
    }
    Ok((octets.map(|(low, _)| low).into(), octets.map(|(_, high)| high).into()))
}

fn octet(text: &str) -> Result<(u8, u8), BadRange> {
    let number = |text: &str| text.parse::<u8>().map_err(|_| BadRange::Malformed);
    let span = match text.strip_prefix('[').and_then(|text| text.strip_suffix(']')) {
        Some(list) if list.contains([',', '/']) => return Err(BadRange::HasGaps),
        Some(span) => span.split_once('-').unwrap_or((span, span)),
        None if text == "*" => ("0", "255"),
        None => (text, text),
    };
    let (low, high) = (number(span.0)?, number(span.1)?);
    if low <= high { Ok((low, high)) } else { Err(BadRange::Malformed) }
}
