//! Records, and the hashes that chain them.

use std::{cmp::Ordering, collections::BTreeMap};

use aws_lc_rs::digest::{SHA256, digest};
use domain::time::Time;
use serde::{Deserialize, Serialize};

use super::{Damage, entry::Entry};

/// Of the encoding in [`Record::digest`]. Stored hashes depend on it, so a change needs a new one.
const VERSION: i16 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, sqlx::Type)]
#[serde(transparent)]
#[sqlx(transparent)]
pub(super) struct Hash(#[serde(with = "hex")] pub [u8; 32]);

/// A place in the chain, which stands for everything up to it. The default is before record 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, sqlx::FromRow)]
#[serde(deny_unknown_fields)]
pub(super) struct Link {
    pub seq: i64,
    pub hash: Hash,
}

#[derive(Debug, Serialize, Deserialize, sqlx::FromRow)]
#[serde(deny_unknown_fields)]
pub(super) struct Record {
    /// Counts every tenant's records, so no reply may show it.
    pub seq: i64,
    pub version: i16,
    pub recorded_at: Time,
    #[sqlx(flatten)]
    pub entry: Entry,
    pub hash: Hash,
}

impl Link {
    /// Makes the next record, and moves on to it.
    pub fn extend(&mut self, entry: Entry, recorded_at: Time) -> Record {
        let mut record =
            Record { seq: self.seq + 1, version: VERSION, recorded_at, entry, hash: self.hash };
        record.hash = record.digest(self.hash);
        *self = record.link();
        record
    }

    /// Moves on to `record`, if that is the next one.
    pub fn follow(&mut self, record: &Record) -> Result<(), Damage> {
        let next = self.seq.saturating_add(1);
        match record.seq.cmp(&next) {
            Ordering::Less => Err(Damage::Inserted(record.seq)),
            Ordering::Greater => Err(Damage::Removed(next..=record.seq - 1)),
            Ordering::Equal if record.digest(self.hash) != record.hash => {
                Err(Damage::Altered(next))
            }
            Ordering::Equal => {
                *self = record.link();
                Ok(())
            }
        }
    }

    /// Checks that `records` are all that lies between here and `end`.
    pub fn leads_to(self, end: Self, records: &[Record]) -> Result<(), Damage> {
        let mut at = self;
        records.iter().try_for_each(|record| at.follow(record))?;
        match at.seq.cmp(&end.seq) {
            Ordering::Less => Err(Damage::Truncated(at.seq + 1..=end.seq)),
            Ordering::Greater => Err(Damage::Inserted(end.seq + 1)),
            Ordering::Equal if at != end => Err(Damage::Rewritten(self.seq + 1..=end.seq)),
            Ordering::Equal => Ok(()),
        }
    }
}

impl Record {
    pub fn link(&self) -> Link {
        Link { seq: self.seq, hash: self.hash }
    }

    fn digest(&self, previous: Hash) -> Hash {
        // Without `..`, so that a new column cannot be left out of the hash by mistake.
        let Self { seq, version, recorded_at, entry, hash: _ } = self;
        let Entry {
            entry_id,
            service,
            ended,
            time,
            kind,
            action,
            tenant_id,
            actor_id,
            actor_tenant_id,
            peer,
            emergency,
            target,
            details,
            result,
            reason,
            correlation_id,
            key_id,
            personal,
        } = entry;
        Encoding::of("gpuaas audit record")
            .number(*version)
            .link(Link { seq: *seq, hash: previous })
            .time(*recorded_at)
            .bytes(entry_id)
            .bytes(service)
            .number(*ended)
            .time(*time)
            .bytes(kind)
            .bytes(action)
            .bytes(tenant_id)
            .bytes(actor_id)
            .bytes(actor_tenant_id)
            .bytes(peer)
            .number(*emergency)
            .map(target)
            .map(details)
            .bytes(result)
            .bytes(reason)
            .bytes(correlation_id)
            .bytes(key_id.as_ref().map_or(&[][..], |id| id.as_bytes()))
            .bytes(personal)
            .hash()
    }
}

/// What is hashed or signed. It starts with its purpose, and whatever varies in size with its size,
/// so no two values share an encoding.
pub(super) struct Encoding(Vec<u8>);

impl Encoding {
    pub fn of(purpose: &str) -> Self {
        Self(Vec::with_capacity(1024)).bytes(purpose)
    }

    pub fn number(mut self, number: impl Into<i64>) -> Self {
        self.0.extend_from_slice(&number.into().to_be_bytes());
        self
    }

    pub fn bytes(self, bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        let mut encoding = self.number(bytes.len() as i64);
        encoding.0.extend_from_slice(bytes);
        encoding
    }

    pub fn time(self, time: Time) -> Self {
        self.number(time.timestamp()).number(time.timestamp_subsec_nanos())
    }

    pub fn link(self, link: Link) -> Self {
        self.number(link.seq).bytes(link.hash.0)
    }

    fn map(self, map: &BTreeMap<String, String>) -> Self {
        let counted = self.number(map.len() as i64);
        map.iter().fold(counted, |encoding, (key, value)| encoding.bytes(key).bytes(value))
    }

    pub fn hash(&self) -> Hash {
        let mut hash = Hash::default();
        hash.0.copy_from_slice(digest(&SHA256, &self.0).as_ref());
        hash
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}
