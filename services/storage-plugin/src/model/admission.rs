use std::time::Duration;

use domain::{OrderId, Service, TenantId};
use reconcile::Resource;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantNames};

/// Stored before quota is reserved, so that a crash can never leak a reservation. The commit that
/// accepts the order deletes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Admission {
    pub order_id: OrderId,
    pub tenant_id: TenantId,
    pub phase: AdmissionPhase,
    /// Unique, which keeps a twin request from reserving twice.
    pub repeat_key: Option<String>,
    /// Set in the commit that deletes a cancelled one, which its handler would otherwise not hear of.
    pub quota_returned: bool,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum AdmissionPhase {
    Admitting,
    Cancelling,
}

impl Admission {
    /// One that takes longer than this has lost its handler.
    pub const TIME: Duration = Duration::from_secs(20);

    pub fn new(tenant_id: TenantId, repeat_key: Option<String>) -> Self {
        let phase = AdmissionPhase::Admitting;
        Self { order_id: OrderId::generate(), tenant_id, phase, repeat_key, quota_returned: false }
    }

    pub fn abandon(&mut self) {
        (self.phase, self.repeat_key) = (AdmissionPhase::Cancelling, None);
    }
}

impl Resource for Admission {
    const KIND: &'static str = "admissions";
    const SERVICE: Service = Service::StoragePlugin;
    const PHASES: &'static [&'static str] = AdmissionPhase::VARIANTS;

    type Id = OrderId;

    fn id(&self) -> &OrderId {
        &self.order_id
    }

    fn phase(&self) -> &'static str {
        self.phase.into()
    }

    fn due_in(&self) -> Option<Duration> {
        Some(if self.phase == AdmissionPhase::Admitting { Self::TIME } else { Duration::ZERO })
    }
}
