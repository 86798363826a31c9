//! How Lustre knows a tenant and a machine.

use std::{
    fmt,
    net::{AddrParseError, Ipv4Addr},
    path::Path,
};

use aws_lc_rs::digest::{SHA256, digest};
use domain::{DirectoryId, TenantId};
use serde::{Deserialize, Serialize};

/// At most 16 letters, digits or `_`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodemapName(String);

impl NodemapName {
    /// A hint of the tenant for operators, then a digest that tells all tenants apart.
    ///
    /// The digest covers the directory too, so no name comes back to meet the persistent settings
    /// that Lustre keeps after a nodemap is deleted.
    pub fn derive(tenant_id: &TenantId, directory_id: &DirectoryId) -> Self {
        let hint: String =
            tenant_id.as_str().chars().filter(char::is_ascii_alphanumeric).take(5).collect();
        let digest = digest(&SHA256, format!("{tenant_id}/{directory_id}").as_bytes());
        Self(format!("{}_{}", hint.to_ascii_lowercase(), hex::encode(&digest.as_ref()[..5])))
    }

    /// Whether it has the shape of a derived one, and so is none of the site's own.
    pub fn is_derived(&self) -> bool {
        let is_digest = |text: &str| text.len() == 10 && hex::decode(text).is_ok();
        self.0.split_once('_').is_some_and(|(hint, digest)| hint.len() <= 5 && is_digest(digest))
    }

    /// A name that Lustre printed.
    pub(crate) fn reported(name: &str) -> Option<Self> {
        let valid = (1..=16).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        valid.then(|| Self(name.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for NodemapName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The id under which Lustre counts a directory's usage. It has nothing to do with the portal's
/// projects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LustreProject(pub u32);

impl fmt::Display for LustreProject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A directory with a quota of its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plot {
    /// On the client host.
    pub path: String,
    pub project: LustreProject,
}

/// A machine's address on the InfiniBand fabric. Stored as text, which an index can keep unique;
/// BSON would otherwise hold four numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct IbAddress(pub Ipv4Addr);

impl TryFrom<String> for IbAddress {
    type Error = AddrParseError;

    fn try_from(text: String) -> Result<Self, AddrParseError> {
        text.parse().map(Self)
    }
}

impl From<IbAddress> for String {
    fn from(address: IbAddress) -> Self {
        address.0.to_string()
    }
}

/// Whether one of two paths lies within the other.
pub fn overlap(one: &str, other: &str) -> bool {
    let (one, other) = (Path::new(one), Path::new(other));
    one.starts_with(other) || other.starts_with(one)
}
