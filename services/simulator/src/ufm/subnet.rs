//! The partitions of the InfiniBand subnet.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Settings;
use crate::inventory::{Guid, MachineId};
use crate::journal::{Journaled, Rows, Table};

/// A partition key, without the membership bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct PKey(u16);

impl PKey {
    /// Holds every port, though it lists none.
    pub const DEFAULT: Self = Self(0x7fff);

    pub fn parse(text: &str) -> Option<Self> {
        let key = u16::from_str_radix(text.strip_prefix("0x")?, 16).ok()?;
        (1..=Self::DEFAULT.0).contains(&key).then_some(Self(key))
    }

    pub fn with_membership_bit(self) -> u16 {
        self.0 | 0x8000
    }
}

impl fmt::Display for PKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Membership {
    #[default]
    Full,
    Limited,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Member {
    pub membership: Membership,
    pub index0: bool,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(default)]
pub struct Qos {
    pub mtu_limit: u8,
    pub service_level: u8,
    pub rate_limit: f64,
}

impl Default for Qos {
    fn default() -> Self {
        Self { mtu_limit: 2, service_level: 0, rate_limit: 2.5 }
    }
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Partition {
    pub name: String,
    pub ip_over_ib: bool,
    pub qos: Qos,
    members: BTreeMap<Guid, Member>,
}

impl Partition {
    pub fn members(&self) -> &BTreeMap<Guid, Member> {
        &self.members
    }
}

#[derive(Default)]
pub struct Subnet {
    partitions: Table<PKey, Partition>,
    by_port: BTreeMap<Guid, BTreeSet<PKey>>,
    pub settings: Settings,
}

/// A machine's partitions, and whether any of its ports is a full member of each.
pub struct Memberships(Vec<(PKey, bool)>);

impl Memberships {
    /// Whether the machines share a partition in which at least one is a full member.
    pub fn reach(&self, other: &Self) -> bool {
        self.0.iter().any(|(pkey, full)| other.0.iter().any(|it| it.0 == *pkey && (*full || it.1)))
    }
}

impl Journaled for Subnet {
    type Changes = Rows<PKey, Partition>;

    fn take_changes(&mut self) -> Self::Changes {
        self.partitions.take_changes()
    }

    fn replay(&mut self, partitions: Self::Changes) {
        self.partitions.replay(partitions);
    }
}

impl Subnet {
    pub fn reindex(&mut self) {
        for (&pkey, partition) in self.partitions.iter() {
            for &guid in partition.members.keys() {
                self.by_port.entry(guid).or_default().insert(pkey);
            }
        }
    }

    pub fn partitions(&self) -> &BTreeMap<PKey, Partition> {
        &self.partitions
    }

    pub fn partition_mut(&mut self, pkey: PKey) -> Option<&mut Partition> {
        self.partitions.get_mut(&pkey)
    }

    /// The partition, which is created with default QoS if it is missing.
    pub fn ensure(&mut self, pkey: PKey, ip_over_ib: bool) -> &mut Partition {
        self.partitions.get_or_insert_with(pkey, || Partition {
            name: format!("api_pkey_{pkey}"),
            ip_over_ib,
            qos: Qos::default(),
            members: BTreeMap::new(),
        })
    }

    /// Adds a port to an existing partition. It stays in any other that it is in.
    pub fn add(&mut self, pkey: PKey, guid: Guid, member: Member) {
        if let Some(partition) = self.partitions.get_mut(&pkey) {
            partition.members.insert(guid, member);
            self.by_port.entry(guid).or_default().insert(pkey);
        }
    }

    /// Removes a port. The partition goes with its last one.
    pub fn remove(&mut self, pkey: PKey, guid: Guid) {
        if let Some(partition) = self.partitions.get_mut(&pkey)
            && partition.members.remove(&guid).is_some()
        {
            self.by_port.entry(guid).or_default().remove(&pkey);
            if partition.members.is_empty() {
                self.partitions.remove(&pkey);
            }
        }
    }

    /// Whether there was such a partition.
    pub fn delete(&mut self, pkey: PKey) -> bool {
        let Some(partition) = self.partitions.remove(&pkey) else { return false };
        for guid in partition.members.into_keys() {
            self.by_port.entry(guid).or_default().remove(&pkey);
        }
        true
    }

    /// The partitions that hold any of the machine's ports.
    pub fn pkeys(&self, id: MachineId) -> BTreeSet<PKey> {
        id.guids().filter_map(|guid| self.by_port.get(&guid)).flatten().copied().collect()
    }

    pub fn memberships(&self, id: MachineId) -> Memberships {
        let listed = self.pkeys(id).into_iter().filter_map(|pkey| {
            let partition = self.partitions.get(&pkey)?;
            let mut members = id.guids().filter_map(|guid| partition.members.get(&guid));
            Some((pkey, members.any(|member| member.membership == Membership::Full)))
        });
        let default = (PKey::DEFAULT, self.settings.default_membership == Membership::Full);
        Memberships(listed.chain([default]).collect())
    }
}
