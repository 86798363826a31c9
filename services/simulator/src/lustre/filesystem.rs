//! The filesystem's directories, project quotas and nodemaps.

use std::collections::{BTreeMap, VecDeque};
use std::net::Ipv4Addr;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::conditions::{Conditions, Server};
use super::gateway::Gateway;
use super::nid::{NETWORK, Range};
use crate::LustreVersion;
use crate::inventory::MachineId;
use crate::journal::{Journaled, Rows, Table};

pub const NAME: &str = "lustre";
pub const MOUNT: &str = "/lustre";
pub const DEFAULT_NODEMAP: &str = "default";
/// The empty directory that unmapped hosts are confined to.
const CLOSED: &str = "/.closed";
/// The parent of the projects' volumes.
const VOLUMES: &str = "/.volumes";
const DIRECTORY_KIB: u64 = 4;

/// Or a file.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Directory {
    pub mode: u32,
    pub project: u32,
    /// Whether new entries take the directory's project.
    pub inherit: bool,
    #[serde(default)]
    pub file_kib: Option<u64>,
}

/// Blocks are in KiB, and zero is no limit.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Quota {
    pub block_soft: u64,
    pub block_hard: u64,
    pub inode_soft: u64,
    pub inode_hard: u64,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Nodemap {
    /// By the names that `nodemap_modify` takes.
    pub properties: BTreeMap<String, String>,
    pub fileset: Option<String>,
    ranges: BTreeMap<u32, Range>,
}

impl Nodemap {
    pub fn ranges(&self) -> &BTreeMap<u32, Range> {
        &self.ranges
    }
}

struct Owner {
    end: Ipv4Addr,
    nodemap: String,
    range_id: u32,
}

pub struct Filesystem {
    pub directories: Table<String, Directory>,
    pub quotas: Table<u32, Quota>,
    /// The kinds of quota that `mdt` and `ost` enforce, as letters of `ugp`.
    pub enforced: Table<String, String>,
    pub nodemaps_active: bool,
    /// What `set_param -P` recorded. A record outlives its nodemap.
    pub saved_filesets: Table<String, String>,
    nodemaps: Table<String, Nodemap>,
    /// The ranges of each network, by their first address.
    owners: BTreeMap<String, BTreeMap<Ipv4Addr, Owner>>,
    last_range_id: u32,
    pub gateways: Table<Server, Gateway>,
    pub conditions: Conditions,
    /// How many command lines have run since the simulator started.
    pub commands: u64,
    /// What the MDS still goes by, oldest first.
    pub(super) outdated: VecDeque<Outdated>,
}

/// The nodemaps as they were before a change.
pub(super) struct Outdated {
    pub changed_at: Instant,
    pub active: bool,
    pub nodemaps: BTreeMap<String, Nodemap>,
}

#[derive(Deserialize, Serialize)]
pub struct Changes {
    directories: Rows<String, Directory>,
    quotas: Rows<u32, Quota>,
    enforced: Rows<String, String>,
    nodemaps_active: bool,
    saved_filesets: Rows<String, String>,
    nodemaps: Rows<String, Nodemap>,
    last_range_id: u32,
    #[serde(default)]
    gateways: Rows<Server, Gateway>,
    #[serde(default)]
    conditions: Conditions,
}

impl Journaled for Filesystem {
    type Changes = Changes;

    fn take_changes(&mut self) -> Changes {
        Changes {
            directories: self.directories.take_changes(),
            quotas: self.quotas.take_changes(),
            enforced: self.enforced.take_changes(),
            nodemaps_active: self.nodemaps_active,
            saved_filesets: self.saved_filesets.take_changes(),
            nodemaps: self.nodemaps.take_changes(),
            last_range_id: self.last_range_id,
            gateways: self.gateways.take_changes(),
            conditions: self.conditions.clone(),
        }
    }

    fn replay(&mut self, changes: Changes) {
        self.directories.replay(changes.directories);
        self.quotas.replay(changes.quotas);
        self.enforced.replay(changes.enforced);
        self.nodemaps_active = changes.nodemaps_active;
        self.saved_filesets.replay(changes.saved_filesets);
        self.nodemaps.replay(changes.nodemaps);
        self.last_range_id = changes.last_range_id;
        self.gateways.replay(changes.gateways);
        self.conditions = changes.conditions;
    }
}

impl Default for Filesystem {
    /// As an operator prepared it: nodemaps active, and the default one closed.
    fn default() -> Self {
        fn pairs<T: FromIterator<(String, String)>>(pairs: &[(&str, &str)]) -> T {
            pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
        }
        let properties = pairs(&[
            ("admin", "0"),
            ("trusted", "0"),
            ("deny_unknown", "1"),
            ("squash_uid", "65534"),
            ("squash_gid", "65534"),
            ("squash_projid", "65534"),
            ("readonly_mount", "0"),
            ("rbac", "file_perms,dne_ops,quota_ops,byfid_ops,chlg_ops,fscrypt_admin"),
            ("deny_mount", "0"),
        ]);
        let default = Nodemap { properties, fileset: Some(CLOSED.into()), ..Nodemap::default() };
        let directory = |mode| Directory { mode, project: 0, inherit: false, file_kib: None };
        Self {
            directories: [("", 0o755), (CLOSED, 0o755), (VOLUMES, 0o711)]
                .into_iter()
                .map(|(path, mode)| (format!("{MOUNT}{path}"), directory(mode)))
                .collect(),
            quotas: Table::default(),
            enforced: pairs(&[("mdt", "ugp"), ("ost", "ugp")]),
            nodemaps_active: true,
            saved_filesets: pairs(&[(DEFAULT_NODEMAP, CLOSED)]),
            nodemaps: Table::from_iter([(DEFAULT_NODEMAP.into(), default)]),
            owners: BTreeMap::new(),
            last_range_id: 0,
            gateways: Table::default(),
            conditions: Conditions::default(),
            commands: 0,
            outdated: VecDeque::new(),
        }
    }
}

impl Filesystem {
    pub fn reindex(&mut self) {
        for (name, nodemap) in self.nodemaps.iter() {
            for (&range_id, range) in &nodemap.ranges {
                let owner = Owner { end: range.end, nodemap: name.clone(), range_id };
                self.owners.entry(range.network.clone()).or_default().insert(range.start, owner);
            }
        }
    }

    /// Before 2.17, a fileset that was not also saved with `set_param -P` is lost at a restart.
    pub fn restart(&mut self, version: LustreVersion) {
        if version < LustreVersion::V2_17 {
            for (name, nodemap) in self.nodemaps.iter_mut() {
                nodemap.fileset = self.saved_filesets.get(name).cloned();
            }
        }
    }

    /// The directories below `path`, at any depth.
    pub fn below(&self, path: &str) -> Vec<String> {
        // '0' is the character after '/'.
        let below = self.directories.range(format!("{path}/")..format!("{path}0"));
        below.map(|(path, _)| path.clone()).collect()
    }

    /// The KiB and the inodes that count towards a project.
    pub fn usage(&self, project: u32) -> (u64, u64) {
        let entries = self.directories.values().filter(|entry| entry.project == project);
        let sizes = entries.map(|entry| entry.file_kib.unwrap_or(DIRECTORY_KIB));
        sizes.fold((0, 0), |(kib, files), size| (kib + size, files + 1))
    }

    pub fn nodemaps(&self) -> &BTreeMap<String, Nodemap> {
        &self.nodemaps
    }

    pub fn nodemap_mut(&mut self, name: &str) -> Option<&mut Nodemap> {
        self.nodemaps.get_mut(name)
    }

    /// A new nodemap takes the default one's properties, and any fileset saved under its name.
    pub fn add_nodemap(&mut self, name: &str) {
        let default = self.nodemaps.get(DEFAULT_NODEMAP);
        let nodemap = Nodemap {
            properties: default.map(|default| default.properties.clone()).unwrap_or_default(),
            fileset: self.saved_filesets.get(name).cloned(),
            ranges: BTreeMap::new(),
        };
        self.nodemaps.insert(name.to_owned(), nodemap);
    }

    /// Whether there was such a nodemap.
    pub fn delete_nodemap(&mut self, name: &str) -> bool {
        let Some(nodemap) = self.nodemaps.remove(name) else { return false };
        for range in nodemap.ranges.into_values() {
            self.owners.entry(range.network).or_default().remove(&range.start);
        }
        true
    }

    /// The nodemap that holds any address of the range.
    pub fn holder(&self, range: &Range) -> Option<&str> {
        let (_, owner) = self.owners.get(&range.network)?.range(..=range.end).next_back()?;
        (owner.end >= range.start).then_some(&owner.nodemap)
    }

    /// Gives an existing nodemap a range that nobody holds.
    pub fn add_range(&mut self, name: &str, range: Range) {
        if let Some(nodemap) = self.nodemaps.get_mut(name) {
            self.last_range_id += 1;
            let owner =
                Owner { end: range.end, nodemap: name.into(), range_id: self.last_range_id };
            self.owners.entry(range.network.clone()).or_default().insert(range.start, owner);
            nodemap.ranges.insert(self.last_range_id, range);
        }
    }

    /// Removes a range, which must be this nodemap's and match exactly.
    pub fn delete_range(&mut self, name: &str, range: &Range) -> Option<Range> {
        let owners = self.owners.get_mut(&range.network)?;
        owners.get(&range.start).filter(|owner| owner.end == range.end && owner.nodemap == name)?;
        let owner = owners.remove(&range.start)?;
        self.nodemaps.get_mut(name)?.ranges.remove(&owner.range_id)
    }

    pub fn nodemap_of(&self, id: MachineId) -> Option<&str> {
        let address = id.ib_address();
        self.holder(&Range { network: NETWORK.into(), start: address, end: address })
    }

    /// What was added to the prepared site, for tests.
    pub fn dump(&self) -> Value {
        let directories = self.directories.iter();
        let directories = directories
            .filter(|(path, _)| !matches!(path.strip_prefix(MOUNT), Some("" | CLOSED | VOLUMES)))
            .map(|(path, Directory { mode, project, inherit, .. })| {
                json!({"path": path, "mode": format!("{mode:o}"), "project": project, "inherit": inherit})
            });
        let nodemaps = self.nodemaps.iter().filter(|(name, _)| *name != DEFAULT_NODEMAP);
        let nodemaps = nodemaps.map(|(name, nodemap)| {
            json!({
                "name": name,
                "fileset": nodemap.fileset,
                "saved_fileset": self.saved_filesets.get(name),
                "properties": nodemap.properties,
                "ranges": nodemap.ranges.values().collect::<Vec<_>>(),
            })
        });
        let quotas = self.quotas.iter().map(|(project, quota)| {
            let mut entry = json!(quota);
            entry["project"] = json!(project);
            entry
        });
        let exports = self.gateways.iter().flat_map(|(host, gateway)| {
            gateway
                .table
                .iter()
                .map(move |(path, clients)| json!({"host": host, "path": path, "clients": clients}))
        });
        let files = self.gateways.iter().flat_map(|(host, gateway)| {
            gateway
                .files
                .iter()
                .map(move |(path, text)| json!({"host": host, "path": path, "text": text}))
        });
        json!({
            "exports": exports.collect::<Value>(),
            "export_files": files.collect::<Value>(),
            "directories": directories.collect::<Value>(),
            "nodemaps": nodemaps.collect::<Value>(),
            "quotas": quotas.collect::<Value>(),
            "nodemaps_active": self.nodemaps_active,
        })
    }
}
