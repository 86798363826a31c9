//! A cluster's own addresses. kubeadm would accept subnets that overlap.

use std::net::Ipv4Addr;

use domain::{Error, Result, quoted};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

const PODS: &str = "pod_subnet";
const SERVICES: &str = "service_subnet";
/// Each node takes a subnet of this length for its pods.
const PER_NODE: u8 = 24;
const UNUSABLE: [Ipv4Net; 4] = [
    Ipv4Net::new_assert(Ipv4Addr::UNSPECIFIED, 8),
    Ipv4Net::new_assert(Ipv4Addr::new(127, 0, 0, 0), 8),
    Ipv4Net::new_assert(Ipv4Addr::new(169, 254, 0, 0), 16),
    Ipv4Net::new_assert(Ipv4Addr::new(224, 0, 0, 0), 3),
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subnets {
    pub pods: Ipv4Net,
    pub services: Ipv4Net,
}

impl Subnets {
    /// Replaces those that a request names.
    pub fn with(self, pods: &str, services: &str) -> Result<Self> {
        let read = |field, text: &str, usual| match text.trim() {
            "" => Ok(usual),
            text => text.parse().map_err(|_| {
                Error::invalid(field, format!("{} is not an IPv4 CIDR", quoted(text)))
            }),
        };
        Ok(Self {
            pods: read(PODS, pods, self.pods)?,
            services: read(SERVICES, services, self.services)?,
        })
    }

    /// `taken` has what the nodes must reach, each with its description.
    pub fn check(self, taken: &[(&str, Ipv4Net)]) -> Result<()> {
        let unusable = UNUSABLE.map(|subnet| ("special-purpose addresses", subnet));
        for (field, subnet, lengths, sibling) in [
            (PODS, self.pods, 8..=PER_NODE, Some((SERVICES, self.services))),
            (SERVICES, self.services, 12..=28, None),
        ] {
            let refuse =
                |problem: String| Err(Error::invalid(field, format!("{subnet} {problem}")));
            if !lengths.contains(&subnet.prefix_len()) {
                let (largest, smallest) = lengths.into_inner();
                return refuse(format!(
                    "is too small or too large: it must be from /{largest} to /{smallest}"
                ));
            }
            if subnet != subnet.trunc() {
                return refuse(format!("has host bits set; its network is {}", subnet.trunc()));
            }
            let mut others = sibling.iter().chain(taken).chain(&unusable);
            if let Some((what, other)) =
                others.find(|(_, it)| it.contains(&subnet) || subnet.contains(it))
            {
                return refuse(format!("overlaps {what}, {other}"));
            }
        }
        Ok(())
    }

    pub fn check_room(self, nodes: usize) -> Result<()> {
        let room = 1 << PER_NODE.saturating_sub(self.pods.prefix_len());
        if nodes <= room {
            return Ok(());
        }
        let problem = format!(
            "{} is too small for {nodes} nodes: each takes a /{PER_NODE}, so it holds {room}",
            self.pods
        );
        Err(Error::invalid(PODS, problem))
    }
}
