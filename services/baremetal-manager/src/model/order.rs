use std::time::Duration;

use domain::{OrderId, Owner, Service, TenantId};
use reconcile::Resource;
use serde::{Deserialize, Serialize};
use store::Sealed;
use strum::{IntoStaticStr, VariantNames};

/// Stored before any quota is reserved, so that a crash can never leak a reservation. It also holds
/// what all of its nodes share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub id: OrderId,
    pub owner: Owner,
    pub phase: OrderPhase,
    /// Unique among the orders being admitted, which keeps a twin request from reserving twice.
    pub repeat_key: Option<String>,
    pub setup: Setup,
    /// Set in the commit that deletes a cancelled order, which its handler would otherwise not hear of.
    pub quota_returned: bool,
}

/// The tenant's part of cloud-init.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub ssh_keys: Vec<String>,
    /// Sealed under the order's id.
    pub user_data: Option<Sealed>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum OrderPhase {
    Admitting,
    Accepted,
    /// Its reservation is being cancelled, after which it is deleted.
    Cancelling,
}

impl Order {
    /// An admission that takes longer than this has lost its handler.
    pub const ADMISSION_TIME: Duration = Duration::from_secs(20);

    /// Leaves an accepted order alone, since its reservation is its nodes' quota.
    pub fn abandon(&mut self) {
        if self.phase == OrderPhase::Admitting {
            self.decide(OrderPhase::Cancelling);
        }
    }

    /// Ends the admission, one way or the other.
    pub fn decide(&mut self, phase: OrderPhase) {
        self.phase = phase;
        self.repeat_key = None;
    }
}

impl Resource for Order {
    const KIND: &'static str = "orders";
    const SERVICE: Service = Service::BaremetalManager;
    const PHASES: &'static [&'static str] = OrderPhase::VARIANTS;
    type Id = OrderId;

    fn id(&self) -> &OrderId {
        &self.id
    }

    fn phase(&self) -> &'static str {
        self.phase.into()
    }

    fn share(&self) -> Option<&TenantId> {
        Some(&self.owner.tenant_id)
    }

    fn due_in(&self) -> Option<Duration> {
        match self.phase {
            OrderPhase::Admitting => Some(Self::ADMISSION_TIME),
            OrderPhase::Accepted => None,
            OrderPhase::Cancelling => Some(Duration::ZERO),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{OrderPhase::*, *};

    #[test]
    fn only_an_order_being_admitted_can_be_abandoned() {
        for (phase, expected) in [(Admitting, Cancelling), (Accepted, Accepted)] {
            let (tenant_id, project_id) = ("acme".parse().unwrap(), "lab".parse().unwrap());
            let mut order = Order {
                id: OrderId::generate(),
                owner: Owner { tenant_id, project_id },
                phase,
                repeat_key: None,
                setup: Setup::default(),
                quota_returned: false,
            };
            order.abandon();
            assert_eq!(order.phase, expected);
        }
    }
}
