//! What one exported object holds, as JSON Lines: a header, then a record on each line.

use serde::{Deserialize, Serialize};

use crate::audit::{
    Checkpoint, Damage, PublicKey,
    chain::{Link, Record},
};

/// A piece of the chain that has been checked against the signature at its end.
pub struct Segment {
    header: Header,
    records: Vec<Record>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    after: Link,
    checkpoint: Checkpoint,
}

impl Segment {
    pub fn new(
        after: Link,
        records: Vec<Record>,
        checkpoint: Checkpoint,
        key: &PublicKey,
    ) -> Result<Self, Damage> {
        after.leads_to(checkpoint.check(key)?, &records)?;
        Ok(Self { header: Header { after, checkpoint }, records })
    }

    pub fn after(&self) -> Link {
        self.header.after
    }

    pub fn end(&self) -> Link {
        self.header.checkpoint.link
    }

    pub(super) fn into_parts(self) -> (Vec<Record>, Checkpoint) {
        (self.records, self.header.checkpoint)
    }

    /// The number of its first record. Names sort in the chain's order.
    pub(super) fn name(&self) -> String {
        format!("{:020}.jsonl", self.after().seq + 1)
    }

    pub(super) fn encode(&self) -> serde_json::Result<Vec<u8>> {
        let mut text = serde_json::to_vec(&self.header)?;
        for record in &self.records {
            text.push(b'\n');
            serde_json::to_writer(&mut text, record)?;
        }
        text.push(b'\n');
        Ok(text)
    }

    pub(super) fn decode(text: &[u8], key: &PublicKey) -> Result<Self, Damage> {
        let mut lines = text.trim_ascii_end().split(|&byte| byte == b'\n');
        let header = lines.next().and_then(|line| serde_json::from_slice::<Header>(line).ok());
        let Header { after, checkpoint } = header.ok_or(Damage::Object)?;
        if !(0..checkpoint.check(key)?.seq).contains(&after.seq) {
            return Err(Damage::Object);
        }
        let records = (lines.zip(after.seq + 1..))
            .map(|(line, seq)| serde_json::from_slice(line).map_err(|_| Damage::Altered(seq)));
        Self::new(after, records.collect::<Result<_, _>>()?, checkpoint, key)
    }
}
