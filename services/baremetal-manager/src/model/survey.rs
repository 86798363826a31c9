//! The periodic comparison with MAAS.

use domain::{MacAddress, MachineId, Service, time::Time};
use proto::baremetal::v1 as api;
use reconcile::{Record, Resource};
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantNames};

/// There is one, so that one replica at a time does the work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    pub phase: SurveyPhase,
    pub surveyed_at: Option<Time>,
    pub machines_in_maas: u32,
    pub discovered: u32,
    pub drifted: u32,
    /// The last leased machine whose holder MAAS was asked for. They take turns.
    pub verified_up_to: Option<MachineId>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum SurveyPhase {
    #[default]
    Surveying,
    Resting,
}

/// A machine that MAAS has, and that is not registered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    #[serde(rename = "_id")]
    pub id: MachineId,
    pub hostname: String,
    pub status: String,
    pub macs: Vec<MacAddress>,
    pub cpus: u32,
    pub memory_gb: u32,
    pub tags: Vec<String>,
}

impl Survey {
    pub const ID: &str = "maas";

    pub fn view(Record { resource: survey, progress, .. }: &Record<Self>) -> api::Survey {
        let running = survey.phase == SurveyPhase::Surveying;
        api::Survey {
            running,
            reason: progress.waiting_for.clone().filter(|_| running).unwrap_or_default(),
            surveyed_at: survey.surveyed_at.map(proto::time::encode),
            machines_in_maas: survey.machines_in_maas,
            discovered: survey.discovered,
            drifted: survey.drifted,
        }
    }
}

impl Resource for Survey {
    const KIND: &'static str = "surveys";
    const SERVICE: Service = Service::BaremetalManager;
    const PHASES: &'static [&'static str] = SurveyPhase::VARIANTS;
    type Id = str;

    fn id(&self) -> &str {
        Self::ID
    }

    fn phase(&self) -> &'static str {
        self.phase.into()
    }
}

impl Sighting {
    pub fn view(&self) -> api::DiscoveredMachine {
        let Self { id, hostname, status, macs, cpus, memory_gb, tags } = self.clone();
        let (machine_id, mac_addresses) = (id.into(), macs.into_iter().map(String::from).collect());
        api::DiscoveredMachine {
            machine_id,
            hostname,
            status,
            mac_addresses,
            cpus,
            memory_gb,
            tags,
        }
    }
}
