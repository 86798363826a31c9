//! The ways in which a log can differ from what was signed.

use std::ops::RangeInclusive;

/// Numbers are those of records, which count from 1.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    #[error("record {0} was altered")]
    Altered(i64),
    #[error("record {0} was inserted")]
    Inserted(i64),
    #[error("removed: {}", name(.0))]
    Removed(RangeInclusive<i64>),
    #[error("truncated: the end is missing, {}", name(.0))]
    Truncated(RangeInclusive<i64>),
    /// The hashes agree with each other, but not with a signature.
    #[error("altered and hashed again: something in {}", name(.0))]
    Rewritten(RangeInclusive<i64>),
    #[error("the key to the personal details of record {0} was altered or removed")]
    Key(i64),
    #[error("the checkpoint at record {0} was altered, or signed for another log")]
    Checkpoint(i64),
    #[error("the signed head was altered or removed")]
    Head,
    #[error("the signing key was altered, or `database.sealing_key` is not this log's")]
    SigningKey,
    #[error("the log was replaced: its public key is not the expected one")]
    Replaced,
    #[error("missing from the export: {}", name(.0))]
    Unexported(RangeInclusive<i64>),
    #[error("the object is not a part of the log under its own name")]
    Object,
}

fn name(records: &RangeInclusive<i64>) -> String {
    match (records.start(), records.end()) {
        (first, last) if first >= last => format!("record {last}"),
        (first, last) => format!("records {first} to {last}"),
    }
}

impl From<Damage> for store::Error {
    fn from(damage: Damage) -> Self {
        Self::broken(damage)
    }
}
