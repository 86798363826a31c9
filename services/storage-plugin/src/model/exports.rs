//! Who may mount what over NFS.
//!
//! Lustre sees only the gateway, so these rules are the whole wall. Each names one node by its
//! address, and a path without a node is not exported at all.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::{Directory, Mapping, Plot, Volume};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    ReadOnly,
    ReadWrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    pub access: Access,
    /// Lustre has no device number, so an export needs this to tell it from the others.
    pub fsid: Option<u32>,
    /// Whether root is squashed, and a file handle works only within the exported path.
    pub confined: bool,
}

/// The rules by path, and by client.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exports(pub BTreeMap<String, BTreeMap<String, Rule>>);

/// Stands for all that was committed before it was drawn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ticket(pub i64);

/// What the gateways showed after they were last written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Served {
    pub ticket: Ticket,
    /// The paths that are exported otherwise than we asked.
    pub flawed: BTreeSet<String>,
    /// The clients that someone else's rules admit.
    pub lingering: BTreeSet<String>,
}

impl Exports {
    pub fn wanted<'a>(
        directories: impl Iterator<Item = &'a Directory>,
        volumes: impl Iterator<Item = &'a Volume>,
        mappings: impl Iterator<Item = &'a Mapping>,
    ) -> Self {
        let mut guests = HashMap::<_, Vec<_>>::new();
        for guest in mappings.filter_map(|mapping| mapping.wish.guest.as_ref()) {
            guests.entry(&guest.owner.tenant_id).or_default().push(guest);
        }
        let mut all = Self::default();
        for directory in directories {
            let Some(plot) = directory.exported_plot() else { continue };
            for guest in guests.get(&directory.tenant_id).into_iter().flatten() {
                all.admit(plot, guest.address.to_string(), Access::ReadWrite);
            }
        }
        for volume in volumes {
            let Some(plot) = volume.exported_plot() else { continue };
            for guest in guests.get(&volume.owner.tenant_id).into_iter().flatten() {
                if let Some(access) = volume.access_of(&guest.owner.project_id) {
                    all.admit(plot, guest.address.to_string(), access);
                }
            }
        }
        all
    }

    fn admit(&mut self, plot: &Plot, client: String, access: Access) {
        let rule = Rule { access, fsid: Some(plot.project.0), confined: true };
        self.0.entry(plot.path.clone()).or_default().insert(client, rule);
    }

    /// The paths and clients of the rules that `other` lacks, or has otherwise.
    pub fn beyond<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (&'a String, &'a String)> {
        self.0.iter().flat_map(move |(path, rules)| {
            let theirs = other.0.get(path);
            let differing = rules
                .iter()
                .filter(move |&(client, rule)| theirs.and_then(|it| it.get(client)) != Some(rule));
            differing.map(move |(client, _)| (path, client))
        })
    }
}

impl Served {
    /// Takes in what one gateway shows.
    pub fn note(&mut self, wanted: &Exports, shown: &Exports) {
        self.flawed
            .extend(wanted.beyond(shown).chain(shown.beyond(wanted)).map(|(path, _)| path.clone()));
        self.lingering.extend(shown.beyond(wanted).map(|(_, client)| client.clone()));
    }
}
