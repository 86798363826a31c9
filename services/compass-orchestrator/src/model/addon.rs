use domain::time::Time;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

/// A Helm chart, by the name of its release. They are installed in this order.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum AddonName {
    Cilium,
    GpuOperator,
    KubeStateMetrics,
    NetworkOperator,
    LustreCsi,
    VastCsi,
    CertManager,
    SlurmOperatorCrds,
    SlurmOperator,
    Slurm,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Addon {
    pub name: AddonName,
    pub version: String,
    pub installed: bool,
    /// When the present attempts to install it began.
    pub tried_since: Option<Time>,
}

impl AddonName {
    pub const ALWAYS: [Self; 3] = [Self::Cilium, Self::GpuOperator, Self::KubeStateMetrics];
    pub const OPTIONAL: [Self; 3] = [Self::NetworkOperator, Self::LustreCsi, Self::VastCsi];
    pub const FOR_SLURM: [Self; 4] =
        [Self::CertManager, Self::SlurmOperatorCrds, Self::SlurmOperator, Self::Slurm];

    pub fn pinned_version(self) -> &'static str {
        match self {
            Self::Cilium => "1.18.4",
            Self::GpuOperator => "v25.10.1",
            Self::KubeStateMetrics => "6.4.2",
            Self::NetworkOperator => "25.10.0",
            Self::LustreCsi => "0.1.0",
            Self::VastCsi => "2.6.4",
            Self::CertManager => "v1.19.1",
            Self::SlurmOperatorCrds | Self::SlurmOperator | Self::Slurm => "1.2.1",
        }
    }

    /// These two hold only custom resources or their definitions, which the cluster agent ignores.
    pub fn has_workloads(self) -> bool {
        !matches!(self, Self::SlurmOperatorCrds | Self::Slurm)
    }
}
