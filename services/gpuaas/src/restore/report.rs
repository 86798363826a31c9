//! What the operator reads, and accepts by its digest.

use std::fmt;

use aws_lc_rs::digest::{SHA256, digest};
use reconcile::recovery::Difference;
use serde_json::{Value, json};
use store::hold::Gap;

const LOSSES: [(&str, &str); 3] = [
    (
        "usage",
        "of every node and cluster that ended in that time, and of all jobs, storage and traffic. \
         None of it is billed. A month that was closed in that time is closed again.",
    ),
    (
        "revocations",
        "of principals, memberships, API keys, certificates, sites, grants, firewall rules and \
         SSH keys, and suspensions and deletions. Each counts again until you repeat it.",
    ),
    (
        "records",
        "of whatever else was made or changed: tenants, quota, top-ups, networks, volumes, clusters, apps.",
    ),
];

pub struct Report {
    gap: Gap,
    differences: Vec<Difference>,
}

impl Report {
    pub fn new(gap: Gap, mut differences: Vec<Difference>) -> Self {
        differences.sort();
        Self { gap, differences }
    }

    pub fn digest(&self) -> String {
        let text = json!([self.gap, self.differences]).to_string();
        hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..6])
    }

    pub fn to_json(&self) -> Value {
        json!({ "lost": self.gap, "differences": self.differences, "digest": self.digest() })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Difference { subject, found, remedy } in &self.differences {
            writeln!(f, "{subject}\n  {found}\n  -> {remedy}")?;
        }
        writeln!(f, "\n{}", losses(self.gap))?;
        writeln!(
            f,
            "Accepting also rebuilds the use of quota from the leases, and replaces the keys"
        )?;
        writeln!(f, "that sign our tokens and passports, which ends every login.\n")?;
        writeln!(f, "To do all that, run `gpuaas restore accept {}`.", self.digest())
    }
}

pub fn losses(gap: Gap) -> String {
    let [since, until] = [gap.since, gap.until].map(|time| time.format("%FT%TZ"));
    let losses = LOSSES.map(|(kind, what)| format!("- The {kind} {what}\n"));
    format!("Lost, from {since} to {until} at the latest:\n{}", losses.concat())
}
