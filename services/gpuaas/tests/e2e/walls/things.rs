//! The resources that a request can name.

use std::{collections::BTreeMap, ops::Index};

use serde_json::{Map, Value};
use strum::VariantArray;

use crate::harness::text;

/// A request's fields.
pub type Fields = Map<String, Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
pub enum Kind {
    Tenant,
    Org,
    Project,
    Network,
    Directory,
    Volume,
    Order,
    Node,
    Machine,
    Cluster,
    /// The cluster's one control-plane node.
    Member,
    Snapshot,
    App,
    Artifact,
    Secret,
    /// On the node, and tenant-wide.
    Instance,
    Operation,
    Rollout,
    /// Of a call to the portal, which no tenant may see.
    DeadLetter,
    /// Of a call to the project's own subscription.
    OwnLetter,
    Subscription,
    Alert,
    /// Of the ledger.
    Entry,
    /// The same, as a correction names it.
    AmendedEntry,
    Person,
    /// One of the platform's people, whom no tenant may see.
    Operator,
    /// Of a project.
    Membership,
    /// A membership of the whole tenant, which no project's role may see.
    Appointment,
    Account,
    Key,
    /// Of sites. It has nothing to do with tenants.
    Provider,
    Site,
    Certificate,
    Root,
}

impl Kind {
    pub fn field(self) -> &'static str {
        match self {
            Self::Tenant => "tenant_id",
            Self::Org => "org_id",
            Self::Project => "project_id",
            Self::Network => "network_id",
            Self::Directory => "directory_id",
            Self::Volume => "volume_id",
            Self::Order => "order_id",
            Self::Node | Self::Member => "node_id",
            Self::Cluster => "cluster_id",
            Self::Snapshot => "snapshot_id",
            Self::App => "app_id",
            Self::Artifact => "artifact_id",
            Self::Secret => "secret_id",
            Self::Instance => "instance_id",
            Self::Operation => "operation_id",
            Self::Machine => "machine_id",
            Self::Rollout => "rollout_id",
            Self::DeadLetter | Self::OwnLetter => "delivery_id",
            Self::Subscription => "subscription_id",
            Self::Alert => "alert_id",
            Self::Entry => "entry_id",
            Self::AmendedEntry => "amends_entry_id",
            Self::Person | Self::Operator => "principal_id",
            Self::Membership | Self::Appointment => "membership_id",
            Self::Account => "account_id",
            Self::Key => "key_id",
            Self::Provider => "provider",
            Self::Site => "site_id",
            Self::Certificate => "certificate_id",
            Self::Root => "root_id",
        }
    }
}

/// The id of one real resource of each kind: a project, what lies in it, and what it lies in.
#[derive(Clone, Default)]
pub struct Things {
    ids: BTreeMap<Kind, String>,
    /// The service account that calls, and that works for the instance.
    pub controller: String,
}

impl Things {
    pub fn set(&mut self, kind: Kind, id: impl Into<String>) {
        self.ids.insert(kind, id.into());
    }

    /// Takes the id from a resource as the API shows it.
    pub fn learn(&mut self, kind: Kind, resource: &Value) {
        self.set(kind, text(&resource[kind.field()]));
    }

    pub fn iter(&self) -> impl Iterator<Item = (Kind, &str)> {
        self.ids.iter().map(|(&kind, id)| (kind, id.as_str()))
    }

    pub fn fields(&self, kinds: &[Kind]) -> impl Iterator<Item = (String, Value)> {
        kinds.iter().map(|&kind| (kind.field().to_owned(), self[kind].into()))
    }
}

impl Index<Kind> for Things {
    type Output = str;

    fn index(&self, kind: Kind) -> &str {
        self.ids.get(&kind).unwrap_or_else(|| panic!("the world has no {kind:?}"))
    }
}

/// An id of the same form that names nothing.
pub fn made_up(id: &str) -> String {
    format!("{}0f0f0", &id[..id.len() - 5])
}

pub fn fields(object: Value) -> Fields {
    serde_json::from_value(object).unwrap()
}
