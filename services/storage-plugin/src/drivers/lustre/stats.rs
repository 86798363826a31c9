//! What the metadata server has done since it started.

use std::collections::BTreeMap;

use domain::Result;

use super::Lustre;

#[derive(Default)]
pub struct Work {
    pub operations: u64,
    pub microseconds: u64,
}

impl Lustre {
    pub async fn metadata_work(&self) -> Result<BTreeMap<String, Work>> {
        Ok(Work::by_target(&self.mds.read(&["lctl", "get_param", "mdt.*.md_stats"]).await?))
    }
}

impl Work {
    /// A timed line reads `open 12 samples [usecs] MIN MAX SUM SUM_OF_SQUARES`.
    pub fn by_target(printed: &str) -> BTreeMap<String, Self> {
        let (mut targets, mut target) = (BTreeMap::<_, Self>::new(), "");
        for line in printed.lines() {
            if let Some(name) = line.strip_prefix("mdt.").and_then(|rest| rest.split('.').next()) {
                target = name;
            } else if let [_, count, "samples", "[usec]" | "[usecs]", _, _, sum, ..] =
                Vec::from_iter(line.split_whitespace())[..]
                && let (Ok(count), Ok(sum)) = (count.parse(), sum.parse())
            {
                let work = targets.entry(target.to_owned()).or_default();
                work.operations = work.operations.saturating_add(count);
                work.microseconds = work.microseconds.saturating_add(sum);
            }
        }
        targets
    }
}
