//! The contract's enums, by the words that the REST API has for them.

use proto::{
    apps::v1 as apps, auth::v1 as auth, baremetal::v1 as baremetal, common::v1 as common,
    events::v1 as events, metering::v1 as metering, orchestrator::v1 as orchestrator,
    site::v1 as site,
};

pub trait Word: Copy + Default + TryFrom<i32> + Into<i32> {
    /// Such as `NODE_STATE_ACTIVE`.
    fn full_name(self) -> &'static str;

    /// Such as `ACTIVE`.
    fn word(self) -> &'static str {
        let prefix = Self::default().full_name().trim_end_matches("UNSPECIFIED");
        self.full_name().strip_prefix(prefix).unwrap_or_default()
    }

    /// Such as `Awaiting approval`.
    fn label(self) -> String {
        super::sentence(self.word())
    }

    /// Every value but the unspecified one.
    fn all() -> impl Iterator<Item = Self> {
        (1..).map_while(|number| Self::try_from(number).ok())
    }
}

macro_rules! words {
    ($($kind:ty),* $(,)?) => {$(
        impl Word for $kind {
            fn full_name(self) -> &'static str {
                self.as_str_name()
            }
        }
    )*};
}

words![
    apps::InstanceState,
    auth::AuditKind,
    auth::TenantState,
    baremetal::IncidentResponse,
    baremetal::MachineState,
    baremetal::NodeOperation,
    baremetal::NodeState,
    baremetal::PlacementStrategy,
    common::IsolationLayer,
    common::Verdict,
    events::AlertStatus,
    events::Severity,
    metering::EntryKind,
    metering::Meter,
    metering::QuotaLevel,
    metering::StatementState,
    orchestrator::AddonState,
    orchestrator::ClusterKind,
    orchestrator::ClusterState,
    orchestrator::MemberRole,
    site::BootstrapState,
    site::ControlPlaneStatus,
];
