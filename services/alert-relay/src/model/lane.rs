use std::{fmt, time::Duration};

use domain::{Service, time::Time};
use mesh::retry::Policy;
use reconcile::Resource;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantNames};

use super::Received;

/// The longest that an endpoint's `Retry-After` can hold up a lane.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// Somewhere that webhooks go.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct EndpointId(String);

impl EndpointId {
    pub fn portal_state_change() -> Self {
        Self("portal-state-change".to_owned())
    }

    pub fn portal_clusters() -> Self {
        Self("portal-clusters".to_owned())
    }

    pub fn portal_alerts() -> Self {
        Self("portal-alerts".to_owned())
    }
}

impl fmt::Display for EndpointId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LaneId(String);

impl AsRef<str> for LaneId {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

/// The queue of one resource's deliveries to one endpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lane {
    pub id: LaneId,
    pub endpoint_id: EndpointId,
    #[serde(flatten)]
    pub phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, IntoStaticStr, VariantNames)]
#[serde(tag = "phase", rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Phase {
    /// Sends whatever it holds.
    Open,
    /// The time is stored, so that a wake-up cannot cut the pause short.
    Retrying { failures: u32, at: Time },
    /// Everything that it holds is a dead letter.
    Dead,
}

impl Lane {
    pub fn new(endpoint_id: EndpointId, event: &Received) -> Self {
        let id = LaneId(format!("{endpoint_id}/{}/{}", event.source, event.raw.resource_id));
        Self { id, endpoint_id, phase: Phase::Open }
    }
}

impl Phase {
    /// What follows a failed attempt.
    pub fn after_failure(self, policy: &Policy, retry_after: Option<Duration>, now: Time) -> Self {
        let failures = match self {
            Self::Retrying { failures, .. } => failures + 1,
            Self::Open | Self::Dead => 1,
        };
        if failures > policy.retries {
            return Self::Dead;
        }
        let asked = retry_after.unwrap_or_default().min(MAX_RETRY_AFTER);
        Self::Retrying { failures, at: now + policy.backoff(failures).max(asked) }
    }
}

impl Resource for Lane {
    const KIND: &'static str = "lanes";
    const SERVICE: Service = Service::AlertRelay;
    const PHASES: &'static [&'static str] = Phase::VARIANTS;

    type Id = LaneId;

    fn id(&self) -> &LaneId {
        &self.id
    }

    fn phase(&self) -> &'static str {
        self.phase.into()
    }
}
