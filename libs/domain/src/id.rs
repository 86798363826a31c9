//! Typed ids. Holding one proves that its text is safe in a path, a filter or a header.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::quoted;

#[derive(Debug, thiserror::Error)]
#[error("{text} is not {expected}")]
pub struct MalformedId {
    text: String,
    expected: &'static str,
}

fn malformed(text: &str, expected: &'static str) -> MalformedId {
    MalformedId { text: quoted(text), expected }
}

/// Ids are opaque to callers, so ours follow the same rule as those that others choose.
fn name(text: &str) -> Result<String, MalformedId> {
    let valid = text.len() <= 64
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    let expected = "1 to 64 letters, digits, '-', '_' or '.', starting with a letter or digit";
    valid.then(|| text.to_owned()).ok_or_else(|| malformed(text, expected))
}

fn caseless_name(text: &str) -> Result<String, MalformedId> {
    name(text).map(|name| name.to_ascii_lowercase())
}

fn correlation(text: &str) -> Result<String, MalformedId> {
    let valid = (1..=128).contains(&text.len()) && text.bytes().all(|b| (b' '..=b'~').contains(&b));
    valid.then(|| text.to_owned()).ok_or_else(|| malformed(text, "1 to 128 ASCII characters"))
}

fn guid(text: &str) -> Result<String, MalformedId> {
    let lower = text.to_ascii_lowercase();
    let digits = lower.strip_prefix("0x").unwrap_or(&lower).replace(':', "");
    let valid = digits.len() == 16 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    valid.then_some(digits).ok_or_else(|| malformed(text, "a GUID of 16 hexadecimal digits"))
}

fn mac(text: &str) -> Result<String, MalformedId> {
    let digits = text.trim().to_ascii_lowercase().replace([':', '-', '.'], "");
    let valid = digits.len() == 12 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    let pairs = || [0, 2, 4, 6, 8, 10].map(|at| &digits[at..at + 2]).join(":");
    valid.then(pairs).ok_or_else(|| malformed(text, "a MAC address of 12 hexadecimal digits"))
}

/// Files and terminals add white space, and other systems write capitals.
fn uuid(text: &str) -> Result<String, MalformedId> {
    let uuid = Uuid::try_parse(crate::text::trim(text));
    uuid.map(|uuid| uuid.to_string()).map_err(|_| malformed(text, "a UUID"))
}

fn label(text: &str) -> Result<String, MalformedId> {
    let label = text.trim();
    let valid = (1..=128).contains(&label.chars().count()) && !label.contains(char::is_control);
    valid.then(|| label.to_owned()).ok_or_else(|| malformed(text, "1 to 128 printable characters"))
}

macro_rules! ids {
    ($($(#[$doc:meta])* $id:ident: $canonical:ident $(+ $generate:ident)?;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String", into = "String")]
        #[cfg_attr(feature = "sqlx", derive(sqlx::Type), sqlx(transparent))]
        pub struct $id(String);

        impl $id {
            pub fn as_str(&self) -> &str {
                &self.0
            }

            $(
                /// A new id, which sorts after those made earlier.
                pub fn $generate() -> Self {
                    Self(Uuid::now_v7().to_string())
                }
            )?
        }

        impl FromStr for $id {
            type Err = MalformedId;

            fn from_str(text: &str) -> Result<Self, MalformedId> {
                $canonical(text).map(Self)
            }
        }

        impl TryFrom<String> for $id {
            type Error = MalformedId;

            fn try_from(text: String) -> Result<Self, MalformedId> {
                text.parse()
            }
        }

        impl From<$id> for String {
            fn from(id: $id) -> Self {
                id.0
            }
        }

        impl AsRef<str> for $id {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

ids! {
    /// The portal's own id for a tenant.
    TenantId: name;
    /// The portal's own id for a project, unique within its tenant only.
    ProjectId: name;
    /// A department of a tenant, unique within that tenant only.
    OrgId: name;
    /// A person or a machine. It says nothing about who that is.
    PrincipalId: name + generate;
    MembershipId: name + generate;
    /// A family of refresh tokens.
    LoginId: name + generate;
    /// A service account's secret.
    KeyId: name + generate;
    /// An identity provider, as the settings name it.
    ProviderName: name;
    /// A realm of the identity provider.
    RealmName: name;
    /// A piece of hardware, by its system id in MAAS.
    MachineId: name;
    /// Held in lower case, so that it matches in any.
    FlavorName: caseless_name;
    /// Held in lower case, so that it matches in any.
    ImageName: caseless_name;
    RateCardName: name;
    /// Unique within its tenant only.
    BudgetName: name;
    /// One entry of the ledger.
    EntryId: name + generate;
    ClusterId: name + generate;
    /// A copy of a cluster's etcd.
    SnapshotId: name + generate;
    AppId: name + generate;
    /// Whatever an app's team calls a version, such as `1.4.0`.
    AppVersion: name;
    /// One image of an app.
    ArtifactId: name + generate;
    /// An app at work.
    InstanceId: name + generate;
    /// A change to a member of a clustered app.
    OperationId: name + generate;
    SecretId: name + generate;
    /// One lease of a machine. Never used again.
    NodeId: name + generate;
    OrderId: name + generate;
    RolloutId: name + generate;
    /// A release of the node agent.
    AgentVersion: name;
    NetworkId: name + generate;
    /// The portal's own id for a VPC, unique within its tenant only.
    VpcId: name;
    DirectoryId: name + generate;
    VolumeId: name + generate;
    /// Unique within its project only.
    VolumeName: name;
    /// A size of storage. Held in lower case, so that it matches in any.
    TierName: caseless_name;
    EventId: name + generate;
    /// One alert, from its firing to its resolution.
    AlertId: name + generate;
    /// Somewhere that events go: a subscription, or a route of the portal.
    EndpointId: name + generate;
    /// One event on its way to one endpoint.
    DeliveryId: name + generate;
    /// A remote site. Held in lower case, so that it matches in any.
    SiteId: uuid;
    /// The company that runs a site. Unlike the other ids it is free text, spaces included.
    SiteProvider: label;
    /// A first certificate and all its renewals, which are revoked together.
    LineageId: name + generate;
    /// An outside program with a certificate of its own.
    ClientName: name;
    /// Ties together everything that one request caused.
    CorrelationId: correlation + generate;
    /// An InfiniBand port, as 16 lower-case digits.
    PortGuid: guid;
    /// An Ethernet port, as `aa:bb:cc:dd:ee:ff`.
    MacAddress: mac;
}
