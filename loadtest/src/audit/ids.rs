//! The ids that tie one side's evidence to another's.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Time = chrono::DateTime<chrono::Utc>;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
        pub struct $name(pub String);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

ids! {
    TenantId,
    ProjectId,
    NetworkId,
    MachineId,
    OrderId,
    NodeId, VolumeId,
    ClusterId, InstanceId, EventId,
    /// One entry of the audit log, which may become two records.
    EntryId,
    CorrelationId,
    /// One wish of a client, however often it was sent. Its nodes carry it as the label `intent`.
    IntentId,
}
